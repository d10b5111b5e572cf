"""Which channels a network sees, and how deep pixels become its 256 levels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.rasters import Raster

# What one 8-bit level becomes when a tool widens an image to floats, or to 16, 14, 12 or 10 bits.
WIDENING_STEPS = (1 / 255, 257, 256, 64, 16, 4, 1)
USUAL_NO_DATA = (-9999, -32768, -99999)  # GIS tools write these, also without a tag that says so
HUGE = 1e30
TAIL = 0.001  # the share of the pixels at each end that may be clipped
SPECKS = 0.02  # the share that may be dust or dead pixels, if a wide gap parts them from the rest
SPECK_GAP = 2  # times the range of the rest
BLANK = 10  # noise alone spans less than this many times its standard deviation
CONTRASTS = (BLANK, 60)
CONTRAST_SHARE = 0.75  # of the training images' lower quartile
BRIGHT_QUANTILE = 0.9  # of the training images; dimming a bright image costs more than the reverse
ALIKE_NOISE, ALIKE_SHARE = 1.5, 0.05  # copies differ by at most this much of their noise, or their spread
MAX_VALUES = 100_000
logger = logging.getLogger(__name__)
_told: set[tuple[Path, str]] = set()


class Spread(NamedTuple):
    low: float
    high: float
    noise: float  # its standard deviation

    @property
    def is_blank(self) -> bool:
        return self.high - self.low <= BLANK * self.noise


class Conversion(NamedTuple):
    """A level is (value - offset) x gain, for each chosen channel."""

    channels: list[int]  # from 0
    offsets: np.ndarray
    gains: np.ndarray
    is_stretched: bool


@dataclass(frozen=True)
class PixelRule:
    """What a model remembers of its training images."""

    channels: Sequence[int] = ()  # from 1. With none, an image must be grey or colour
    levels: Sequence[float] = (0, 255)  # where a deep image's darkest and brightest parts go
    contrast: float = (
        30.0  # at least this many times the noise is spread over them, so blank frames stay dark
    )
    restores: bool = True  # whether deep pixels that may be a widened 8-bit image are taken for one

    @classmethod
    def learned(cls, rasters: Sequence[Raster], channels: Sequence[int]) -> PixelRule:
        """From training images. With no `channels`, a stack of two or three gives them all."""
        stacks = {raster.channel_count for raster in rasters if not raster.is_colour}
        if not channels and stacks in ({2}, {3}) and not any(raster.is_colour for raster in rasters):
            channels = range(1, stacks.pop() + 1)
        rule = cls(tuple(channels))
        conversions = [rule.conversion(raster) for raster in rasters]
        spreads = []
        for raster, conversion in zip(rasters, conversions, strict=True):
            values = _values(raster, raster.sample)[..., conversion.channels]
            spreads.append(spread_of((values - conversion.offsets) * conversion.gains))
        lows, highs, noises = np.transpose(spreads)
        contrast = np.clip(
            CONTRAST_SHARE * np.quantile((highs - lows) / noises.clip(min=1e-3), 0.25), *CONTRASTS
        )
        rule = replace(rule, contrast=round(float(contrast), 1))
        if np.mean([conversion.is_stretched for conversion in conversions]) > 0.25:
            return replace(rule, restores=False)
        dark, bright = float(np.median(lows)), float(np.quantile(highs, BRIGHT_QUANTILE))
        return replace(rule, levels=(dark, bright)) if bright - dark > BLANK else rule

    def conversion(self, raster: Raster) -> Conversion:
        values = _values(raster, raster.sample)
        channels = self._chosen(raster, values)
        values = values[..., channels]
        zeros = np.zeros(len(channels), np.float32)
        if raster.sample.dtype == np.uint8:
            return Conversion(channels, zeros, zeros + 1, False)
        # Colours keep their balance, but an instrument's channels each have a range of their own.
        keeps_balance = raster.is_colour and max(channels) < 3
        parts = [values] if keeps_balance else np.split(values, len(channels), axis=2)
        lows, highs, noises = np.transpose([spread_of(part) for part in parts])
        if step := self.restores and _widening_step(values, highs.max()):
            return Conversion(channels, zeros, zeros + 1 / step, False)
        dark, bright = self.levels
        spans = np.maximum(highs - lows, self.contrast * noises)
        spans = np.where(spans > 0, spans, np.nanmax(values - lows, initial=0) or 1)
        gains = (bright - dark) / spans
        return Conversion(channels, zeros + lows - dark / gains, zeros + gains, True)

    def _chosen(self, raster: Raster, values: np.ndarray) -> list[int]:
        count = raster.channel_count
        if count == 1 and len(self.channels) <= 1:
            return [0]
        if max(self.channels, default=0) > count:
            wanted = " ".join(map(str, self.channels))
            raise InputError(f"{_listing(raster)}, but the model takes {wanted}; choose with --channels")
        if self.channels:
            return [channel - 1 for channel in self.channels]
        if raster.is_colour or count == 3:
            if count > 3:
                _tell(raster, "the first three are used")
            return [0, 1, 2]
        showing = [index for index in range(count) if not spread_of(values[..., [index]]).is_blank] or [0]
        if not all(_show_the_same(values[..., [showing[0]]], values[..., [index]]) for index in showing[1:]):
            raise InputError(f"{_listing(raster)}; choose up to three, as in --channels 1 2")
        _tell(raster, f"channel {showing[0] + 1} is used, as the others are blank or the same")
        return showing[:1]


def _show_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """But for gain, offset and noise. Channels that merely correlate may still tell classes apart."""
    difference = first / np.nanstd(first) - second / np.nanstd(second)
    return bool(np.nanstd(difference) <= max(ALIKE_NOISE * spread_of(difference).noise, ALIKE_SHARE))


def checked_channels(channels: Sequence[int]) -> tuple[int, ...]:
    if len(channels) > 3 or not all(isinstance(channel, int) and channel > 0 for channel in channels):
        raise InputError(f"channels are up to three numbers, counted from 1, and not {channels}")
    return tuple(channels)


def _tell(raster: Raster, choice: str) -> None:
    """Once for each folder, as its images are mostly alike."""
    if (case := (Path(raster.name).parent, choice)) not in _told:
        _told.add(case)
        logger.warning("%s; %s. --channels chooses others", _listing(raster), choice)


def _listing(raster: Raster) -> str:
    count = raster.channel_count
    names = [f"{index} {name!r}" for index, name in enumerate(raster.channel_names[:count], 1) if name]
    listed = f" ({', '.join(names)})" if names else ""
    return f"{raster.name} has {count} channel{'s' * (count > 1)}{listed}"


def _values(raster: Raster, pixels: np.ndarray) -> np.ndarray:
    """As floats, with NaN where there is no data."""
    pixels = raster.flattened(pixels)
    with np.errstate(over="ignore"):
        values = pixels.astype(np.float32)
    if pixels.dtype.kind in "if":
        values[np.isin(values, USUAL_NO_DATA) | (np.abs(values) > HUGE)] = np.nan
    if raster.no_data is not None and abs(raster.no_data) < HUGE and pixels.dtype != np.uint8:
        values[values == np.float32(raster.no_data)] = np.nan
    return values


def _thinned(values: np.ndarray) -> np.ndarray:
    flat = values.reshape(-1)[:: values.size // MAX_VALUES | 1]
    return flat[~np.isnan(flat)]


def spread_of(values: np.ndarray) -> Spread:
    """Of height x width x channels. A few stray pixels change none of it."""
    ordered = np.sort(_thinned(values))
    if len(ordered) == 0:
        return Spread(0, 0, 0)
    steps = np.abs(_thinned(np.diff(values, axis=1)))
    noise = 1.05 * float(np.median(steps)) if len(steps) else 0.0  # the factor is a normal distribution's
    tail, specks = int(TAIL * len(ordered)), int(SPECKS * len(ordered))

    def end_of(run: np.ndarray) -> float:
        """`run` is ordered toward the end that is wanted."""
        reach = np.abs(run[len(run) - 1 - specks :] - run[specks])
        is_gap = (np.diff(reach) > SPECK_GAP * reach[:-1]) & (reach[:-1] > 2 * BLANK * noise)
        beyond = specks - is_gap.argmax() if is_gap.any() else 0
        return float(run[-1 - tail - (beyond if beyond > tail else 0)])

    return Spread(end_of(ordered[::-1]), end_of(ordered), noise)


def _widening_step(values: np.ndarray, high: float) -> float:
    """What one level is worth, if these are an 8-bit image's levels times some usual factor; or else 0."""
    values = _thinned(values)
    for step in WIDENING_STEPS:
        levels = values / step
        if (
            0.5 < high / step < 255.5
            and ((abs(levels - levels.round()) < 0.01) & (levels >= 0)).mean() > 0.995
        ):
            return step
    return 0


def to_levels(raster: Raster, pixels: np.ndarray, conversion: Conversion) -> np.ndarray:
    """A window of the raster as `uint8`, with one channel or three."""
    if pixels.dtype == np.uint8:
        levels = raster.flattened(pixels)[..., conversion.channels]
    else:
        values = _values(raster, pixels)[..., conversion.channels]
        values -= conversion.offsets
        values *= conversion.gains
        levels = (np.fmax(values, 0).clip(max=255) + 0.5).astype(np.uint8)  # `fmax` makes no data black
    if levels.shape[2] == 2:  # their mean as the third, so that what both show is grey
        return np.dstack([levels, levels[..., 0] // 2 + levels[..., 1] // 2])
    return np.ascontiguousarray(levels)
