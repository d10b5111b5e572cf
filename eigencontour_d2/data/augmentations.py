"""Quick augmentations for CPU training. They mix with detectron2's own."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from detectron2.config import CfgNode
from detectron2.data import detection_utils
from detectron2.data import transforms as T

from eigencontour_d2.inference.preprocessing import network_scale
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.io.rasters import Raster
from eigencontour_d2.manifest import flattened, pixel_rule

PAD_COLOUR = (118, 118, 118)  # near ImageNet's mean, which is what a batch is padded with
# Pixels that a window may pass the image's right and lower edges by. Prediction pads those, and a model
# that has never seen padding misses the objects beside it.
OVERHANG = 24
ON_OBJECT_SHARE = 0.8
STRETCHED_SHARE = 0.2
STRETCH_ROWS = 32  # that are enough to tell an image's range


class WindowTransform(T.Transform):
    """Scales by (x, y) factors, then cuts a square whose corner is at `corner`, padding as needed."""

    def __init__(self, scales: np.ndarray, corner: np.ndarray, side: int) -> None:
        super().__init__()
        self.scales, self.corner, self.side = scales, corner, side

    def _warp(
        self, image: np.ndarray, interpolation: int, border: int, fill: Sequence[int] = ()
    ) -> np.ndarray:
        # OpenCV's coordinates are of pixel middles, and COCO's of pixel corners.
        matrix = np.column_stack([np.diag(self.scales), (self.scales - 1) / 2 - self.corner])
        return cv2.warpAffine(image, matrix, (self.side, self.side), None, interpolation, border, fill)

    def apply_image(self, image: np.ndarray) -> np.ndarray:
        return self._warp(image, cv2.INTER_LINEAR, cv2.BORDER_CONSTANT, PAD_COLOUR)

    def apply_segmentation(self, labels: np.ndarray) -> np.ndarray:
        return self._warp(labels, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT, (255,))

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords * self.scales - self.corner


class RandomWindow(T.Augmentation):
    """A random scale and a random square window, in one resampling. Equal sizes keep a CPU's kernels warm."""

    def __init__(self, short_sides: Sequence[int], max_size: int, side: int, largest: float = 0) -> None:
        """The image's short side is scaled to between the least and the greatest of `short_sides`.

        With a `largest` scale, they give only the ratio of the smallest to it.
        """
        super().__init__()
        self.largest = largest
        self.short_sides, self.max_size, self.side = short_sides, max_size, side

    def get_transform(self, image: np.ndarray, boxes: np.ndarray | None) -> T.Transform:
        height, width = image.shape[:2]
        low, high = min(self.short_sides), max(self.short_sides)
        largest = network_scale(np.array([height, width]), high, self.max_size, self.largest)
        scales = np.full(2, largest * (low / high) ** np.random.random())
        slack = scales * (width, height) - self.side
        slack += (slack / 3).clip(0, OVERHANG)  # less in a small image, so that most windows stay inside it
        corner = np.random.random(2) * slack
        if boxes is not None and len(boxes) and np.random.random() < ON_OBJECT_SHARE:
            # In a large and sparse image, most windows would be empty.
            box = boxes[np.random.randint(len(boxes))].reshape(2, 2) * scales
            corner = corner.clip(*np.sort([box[1] - self.side, box[0]], axis=0))
            corner = corner.clip(slack.clip(max=0), slack.clip(min=0))
        return WindowTransform(scales, corner, self.side)


class ColourJitter(T.Augmentation):
    """Random contrast, brightness and tint, as one table look-up."""

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def get_transform(self, image: np.ndarray) -> T.Transform:
        gain, gamma, *tint = np.exp(self.strength * np.random.uniform(-1, 1, 5) * (1, 1, 0.2, 0.2, 0.2))
        levels = np.linspace(0, 1, 256)[:, None, None]
        table = (255 * gain * levels**gamma * tint).round().clip(0, 255).astype(np.uint8)
        return T.ColorTransform(lambda pixels: cv2.LUT(pixels, table))


class RandomStretch(T.Augmentation):
    """Shows some 8-bit images as their deep originals would be shown, so that a model takes either."""

    def __init__(self, rule: PixelRule) -> None:
        super().__init__()
        self.rule = replace(rule, channels=(), restores=False)

    def get_transform(self, image: np.ndarray) -> T.Transform:
        if np.random.random() > STRETCHED_SHARE:
            return T.NoOpTransform()
        rows = image[:: 1 + len(image) // STRETCH_ROWS].astype(np.uint16)
        _, offsets, gains, _ = self.rule.conversion(Raster.of(rows))
        table = ((np.arange(256) - offsets[0]) * gains[0]).round().clip(0, 255).astype(np.uint8)
        return T.ColorTransform(lambda pixels: cv2.LUT(pixels, table))


def largest_scale(cfg: CfgNode) -> float:
    """In training, for objects that keep their size in pixels; otherwise 0."""
    sides = cfg.INPUT.MIN_SIZE_TRAIN
    return cfg.INPUT.SCALE and cfg.INPUT.SCALE / cfg.INPUT.TEST_SIZE_FACTOR * (max(sides) / min(sides)) ** 0.5


def training_augmentations(cfg: CfgNode) -> list[T.Augmentation]:
    """detectron2's for this config, with INPUT.WINDOW and INPUT.COLOUR_JITTER applied."""
    augmentations = detection_utils.build_augmentation(cfg, is_train=True)
    if cfg.INPUT.WINDOW:
        largest = largest_scale(cfg)
        if largest and not cfg.INPUT.CROP.ENABLED:
            largest = max(largest, 1)  # the mapper has done any shrinking
        sizes = (cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN)
        augmentations[0] = RandomWindow(*sizes, cfg.INPUT.WINDOW, largest)
    if cfg.INPUT.CROP.ENABLED:
        augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
    if cfg.INPUT.COLOUR_JITTER:
        augmentations.insert(0, ColourJitter(cfg.INPUT.COLOUR_JITTER))
        if cfg.INPUT.RESTORE_8_BITS:
            augmentations.insert(0, RandomStretch(pixel_rule(flattened(cfg))))
    return augmentations
