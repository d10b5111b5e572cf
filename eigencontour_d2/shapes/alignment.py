"""Outlines freed of position, size, rotation, start point and mirror image.

An outline is held as the spectrum of x + iy along its length. There a turn is one factor, a new start point
is a ramp of phases, and a mirror image is the complex conjugate. Unlike radii, it holds bent shapes.
"""

import numpy as np

from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import evenly_along, mask_polygons

HARMONICS = 24
FREQUENCIES = np.concatenate([np.arange(1, HARMONICS + 1), np.arange(-HARMONICS, 0)])
SAMPLES = 256
# Of the length, in turn. Pixels' steps make a slanted edge seem longer, until they are smoothed away.
SMOOTHINGS = (1 / 96, 1 / 96)
STARTS = 128  # that are tried, before the best is refined


def spectra_of(outlines: Outlines) -> np.ndarray:
    """(shapes, frequencies) of each shape's largest ring, clockwise. All 0 for a shape with no area."""

    def transform(chunk: slice) -> np.ndarray:
        points = mask_polygons(outlines[chunk], SAMPLES).view(complex)[..., 0]
        points -= points[:, :1]
        for width in SMOOTHINGS:
            damping = np.exp(-2 * (np.pi * width * np.fft.fftfreq(SAMPLES, 1 / SAMPLES)) ** 2)
            smooth = np.fft.ifft(np.fft.fft(points) * damping)
            offsets = np.arange(len(smooth) + 1) * SAMPLES
            points = evenly_along(smooth.view(float).reshape(-1, 2), offsets, SAMPLES).view(complex)[..., 0]
        spectra = np.fft.fft(points, norm="forward")[:, FREQUENCIES]
        areas = (FREQUENCIES * abs(spectra) ** 2).sum(axis=1, keepdims=True)
        return np.ascontiguousarray(np.where(areas < 0, spectra[:, ::-1], spectra))

    return np.concatenate(list(map_chunks(transform, len(outlines), 512)))


def points_of(spectra: np.ndarray, count: int = 96) -> np.ndarray:
    """(shapes, count, 2) x and y."""
    points = spectra @ np.exp(2j * np.pi * np.outer(FREQUENCIES, np.arange(count) / count))
    return np.stack([points.real, points.imag], axis=-1)


def sizes_of(spectra: np.ndarray) -> np.ndarray:
    """The root mean square distance of each outline from its middle."""
    return np.linalg.norm(spectra, axis=-1)


def aligned(spectra: np.ndarray, reference: np.ndarray, may_turn: bool, may_mirror: bool) -> np.ndarray:
    """Each as near to the reference as a new start point, and the other freedoms, can bring it."""

    def align(chunk: slice) -> np.ndarray:
        own = _fitted(spectra[chunk], reference, may_turn)
        if not may_mirror:
            return own
        mirrored = _fitted(spectra[chunk].conj(), reference, may_turn)
        is_nearer = sizes_of(mirrored - reference) < sizes_of(own - reference)
        return np.where(is_nearer[:, None], mirrored, own)

    return np.concatenate(list(map_chunks(align, len(spectra), 512)))


def _fitted(spectra: np.ndarray, reference: np.ndarray, may_turn: bool) -> np.ndarray:
    products = spectra * reference.conj()
    starts = 2 * np.pi * np.arange(STARTS) / STARTS
    correlations = products @ np.exp(1j * np.outer(FREQUENCIES, starts))
    fits = abs(correlations) if may_turn else correlations.real
    # A parabola through each start's neighbours gives the peak near it, so that two peaks compare fairly.
    before, after = np.roll(fits, 1, axis=1), np.roll(fits, -1, axis=1)
    slopes, bends = (after - before) / 2, (2 * fits - before - after).clip(np.finfo(float).tiny)
    shifts = np.where(abs(slopes) <= bends, slopes, 0) / bends
    best = (fits + shifts * slopes / 2).argmax(axis=1)
    start = starts[best] + starts[1] * shifts[np.arange(len(best)), best]
    moved = spectra * np.exp(1j * np.outer(start, FREQUENCIES))
    return moved * np.exp(-1j * np.angle(moved @ reference.conj()))[:, None] if may_turn else moved
