"""What predicting does on every engine."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.preprocessing import network_size, resized
from eigencontour_d2.inference.scales import MIN_TILE, Scales
from eigencontour_d2.inference.trials import PROBE_SIDE, evidence, likeliest_scale, probe_windows
from eigencontour_d2.io.images import ImageLike, Picture, as_picture
from eigencontour_d2.io.intensity import checked_channels
from eigencontour_d2.io.rasters import Window
from eigencontour_d2.limits import MAX_IMAGE_PIXELS
from eigencontour_d2.manifest import Manifest
from eigencontour_d2.memory import release_freed_memory

BATCH_PIXELS = 600_000  # images of one size share a batch up to this much
MAX_BATCH = 4
PART_SIZE = 2000  # detections; a slide's come in several parts
MAX_PREVIEW = 2048
logger = logging.getLogger(__name__)


class View(NamedTuple):
    """An image, or a window of one, as a network takes it."""

    pixels: np.ndarray
    size: tuple[int, int]  # the original's height and width


Engine = Callable[[Iterable[View]], Iterator[Predictions]]
Probes = Callable[[float, np.ndarray], Iterable[Predictions]]  # from a scale and windows


def batches(views: Iterable[View]) -> Iterator[list[View]]:
    for (height, width, _), alike in groupby(views, key=lambda view: view.pixels.shape):
        count = np.clip(BATCH_PIXELS // (height * width), 1, MAX_BATCH)
        while batch := list(islice(alike, count)):
            yield batch


class Predictor:
    """A trained model, from `load_predictor` or `train`. Call it with an image to get `Predictions`.

    An image is a path, a PIL image, or an array of any depth with its channels last. Large and crowded
    images are tiled.

    Args:
        manifest: the model's classes, shape code, layers, preprocessing and threshold.
        min_score: detections under it are left out.

    >>> predictor = load_predictor("run")
    >>> predictor.class_names[:2]
    ['ellipse', 'triangle']
    >>> [found.width for found in predictor.predict_stream(["photo.jpg", read_image("photo.jpg")[:, :50, 0]])]
    [64, 50]
    """

    scores: dict[str, Any] | None = None  # a run's validation scores, as `evaluate` gives them
    tile: int | None = None  # with a side in pixels, or 0, images are seen at the trained magnification
    whole = False  # whether images are scaled by their frame, however large
    largest_tile = math.inf  # that the engine takes, in the network's pixels

    def __init__(self, manifest: Manifest, min_score: float) -> None:
        self.manifest, self.min_score = manifest, min_score
        self.class_names = manifest.class_names
        self.threshold, self.pixel_rule = manifest.threshold, manifest.pixels
        self.scales = Scales(manifest)
        self._said: set[bool] = set()

    def with_options(
        self, threshold: float | None, channels: Sequence[int] | None, tile: int | None, whole: bool
    ) -> "Predictor":
        """Set those of `load_predictor`."""
        if tile and tile < MIN_TILE:
            raise InputError(f"a tile must be at least {MIN_TILE} pixels wide, not {tile}")
        if tile is not None and whole:
            raise InputError("an image is seen either in tiles or as a whole; choose one")
        if tile == 0 and not self.scales.trained:
            raise InputError(
                "this model does not record its training images' size; give --tile a side in pixels"
            )
        self.tile, self.whole = tile, whole
        self.threshold = self.threshold if threshold is None else threshold
        if channels:
            self.pixel_rule = replace(self.pixel_rule, channels=checked_channels(channels))
        return self

    def __call__(self, image: ImageLike) -> Predictions:
        return self.predict_batch([image])[0]

    def predict_batch(self, images: Sequence[ImageLike]) -> list[Predictions]:
        return list(self._joined(images, lambda views: iter(self._predict(list(views)))))

    def predict_stream(self, images: Iterable[ImageLike]) -> Iterator[Predictions]:
        """For many images, in the way that gets through them soonest. It reads only a few ahead."""
        return self._joined(images, self._stream)

    def in_parts(self, pictures: Iterable[Picture]) -> Iterator[Iterator[Predictions]]:
        """`predict_stream`, with each image's detections in parts, as a slide's may not fit in memory."""
        return (parts for _, parts in self._in_parts(pictures, self._stream))

    def _predict(self, views: Sequence[View]) -> list[Predictions]:
        """Run the engine, on pixels that are not to be scaled again."""
        raise NotImplementedError

    def _stream(self, views: Iterable[View]) -> Iterator[Predictions]:
        for batch in batches(views):
            yield from self._predict(batch)

    def _joined(self, images: Iterable[ImageLike], engine: Engine) -> Iterator[Predictions]:
        pictures = (as_picture(image, self.pixel_rule) for image in images)
        for picture, parts in self._in_parts(pictures, engine):
            found = _best_first(list(parts))
            # Not the original pixels, or a list of results would hold every image in memory.
            if picture.path:
                found.image = picture.path
            elif found.image is None:
                found.image = picture.shrunk(math.ceil(max(picture.size) / MAX_PREVIEW))
            yield found

    def _in_parts(
        self, pictures: Iterable[Picture], engine: Engine
    ) -> Iterator[tuple[Picture, Iterator[Predictions]]]:
        waiting: deque[tuple[Picture, View]] = deque()  # not `tee`, which would hold on to dozens of images

        def views(simple: Iterable[tuple[Picture, list[float]]]) -> Iterator[View]:
            for picture, (scale,) in simple:
                waiting.append((picture, self._frame_view(picture, scale)))
                yield waiting[-1][1]

        with_scales = ((picture, self._candidates(picture)) for picture in pictures)
        for is_simple, alike in groupby(with_scales, key=lambda pair: self._takes_one_pass(*pair)):
            if not is_simple:
                yield from ((picture, self._large(picture, scales)) for picture, scales in alike)
                continue
            for found in engine(views(alike)):
                picture, view = waiting.popleft()
                found = self._finished(self._uncrowded(found, view))
                yield picture, iter([replace(found, image=view.pixels)])

    def _finished(self, found: Predictions) -> Predictions:
        is_listed = found.scores >= self.min_score
        found = found if is_listed.all() else found[is_listed]
        return replace(
            found, class_names=self.class_names, threshold=self.threshold, pixel_rule=self.pixel_rule
        )

    def _candidates(self, picture: Picture) -> list[float]:
        if self.whole:
            return [self.scales.by_frame(picture.size)]
        if self.tile is None:
            return self.scales.candidates(picture.size)
        return self.scales.trained or [self.scales.by_frame((self.tile, self.tile))]

    def _tile_side(self, scale: float) -> int:
        """In the image's pixels."""
        side = max(self.tile * scale, 2 * self.scales.overlap) if self.tile else self.scales.tile_side
        return math.ceil(min(side, self.largest_tile) / scale)

    def _fits(self, picture: Picture, scale: float) -> bool:
        """Whether the network can take the whole image at this scale."""
        by_frame = self.manifest.sizes[0] and not self.manifest.magnification.fixed
        is_usual = by_frame and self.tile is None and scale == self.scales.by_frame(picture.size)
        return bool(is_usual) or max(picture.size) <= self._tile_side(scale)

    def _takes_one_pass(self, picture: Picture, candidates: list[float]) -> bool:
        scale, *others = candidates
        return not others and self._fits(picture, scale) and picture.raster.is_in_memory

    def _frame_view(self, picture: Picture, scale: float) -> View:
        is_huge = math.prod(picture.size) > MAX_IMAGE_PIXELS
        pixels = picture.shrunk(max(int(0.5 / scale), 1)) if is_huge else picture.whole()
        return View(resized(pixels, _scaled(picture.size, scale)), picture.size)

    def _look(self, picture: Picture, scale: float, windows: Iterable[Window]) -> Iterator[Predictions]:
        waiting: deque[View] = deque()

        def views() -> Iterator[View]:
            for pixels in map(picture.window, windows):
                waiting.append(View(resized(pixels, _scaled(pixels.shape[:2], scale)), pixels.shape[:2]))
                yield waiting[-1]

        return (self._uncrowded(found, waiting.popleft()) for found in self._stream(views()))

    def _uncrowded(self, found: Predictions, view: View) -> Predictions:
        """Where a limit may have dropped objects, look again in smaller tiles."""
        size = view.pixels.shape[:2]
        if not self.scales.is_crowded(found) or max(size) < 2 * MIN_TILE:
            return found
        from eigencontour_d2.inference.tiling import tiled

        overlap = min(self.scales.overlap, max(size) // 4)
        look = partial(self._look, as_picture(view.pixels), 1)
        found = _best_first(list(tiled(look, size, (max(size) + overlap + 1) // 2, overlap)))
        return found.resized(*view.size)

    def _large(self, picture: Picture, candidates: list[float]) -> Iterator[Predictions]:
        @cache  # a trial may have seen it at the scale that wins
        def whole(scale: float) -> tuple[Predictions, View]:
            view = self._frame_view(picture, scale)
            return self._predict([view])[0], view

        def probes(scale: float, windows: np.ndarray) -> Iterable[Predictions]:
            """Each window's detections, in the image's pixels."""
            if self._fits(picture, scale):
                return [whole(scale)[0]] * len(windows)
            looks = zip(self._look(picture, scale, windows), windows, strict=True)
            return (found.placed(window[:2], *picture.size) for found, window in looks)

        scale = candidates[0] if len(candidates) == 1 else self._best_scale(picture, candidates, probes)
        if self._fits(picture, scale):
            found, view = whole(scale)
            yield self._finished(replace(self._uncrowded(found, view), image=view.pixels))
        else:
            yield from self._tiled(picture, scale)

    def _tiled(self, picture: Picture, scale: float) -> Iterator[Predictions]:
        from eigencontour_d2.inference.tiling import tiled

        side = self._tile_side(scale)
        overlap = min(math.ceil(self.scales.overlap / scale), side // 2)
        gathered: list[Predictions] = []
        for found in tiled(partial(self._look, picture, scale), picture.size, side, overlap):
            if sum(map(len, gathered)) > PART_SIZE:
                yield self._finished(_best_first(gathered))
                gathered = []
            gathered.append(found)
            release_freed_memory()
        yield self._finished(_best_first(gathered))

    def _best_scale(self, picture: Picture, candidates: list[float], probes: Probes) -> float:
        trained = self.scales.trained
        by_frame = None if candidates == trained else candidates[0]
        side = min(PROBE_SIDE, self.scales.tile_side, self.largest_tile)
        windows = probe_windows(picture.size, math.ceil(side / trained[0]))
        scale = likeliest_scale(by_frame, trained, lambda each: evidence(probes(each, windows), windows))
        is_frame = scale == by_frame
        if self.tile is None and is_frame not in self._said:
            self._said.add(is_frame)
            choice = "as a whole" if is_frame else "at the trained magnification"
            fact = f"differs in size from the training images, and a trial chose to see it {choice}"
            logger.info("%s %s. --whole or --tile settles that, and is quicker", picture.raster.name, fact)
        return scale


def _scaled(size: Sequence[int], scale: float) -> list[int]:
    return network_size(np.array(size), (0, 0, scale)).tolist()


def _best_first(parts: list[Predictions]) -> Predictions:
    found = parts[0] if len(parts) == 1 else Predictions.concatenate(parts)
    return found if (np.diff(found.scores) <= 0).all() else found[np.argsort(-found.scores, kind="stable")]
