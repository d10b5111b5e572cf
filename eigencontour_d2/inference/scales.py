"""At what scale, and in what tiles, a model should see an image."""

from dataclasses import dataclass

import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.preprocessing import network_scale
from eigencontour_d2.limits import MAX_IMAGE_PIXELS
from eigencontour_d2.manifest import Manifest

TOLERANCE = 1.3  # as far as training varies the scale
VERSION_1_SPREAD = 1.35  # such a model knows only its training images' median size
DISTINCT = 1.2  # scales that differ by less are not both tried
# In the network's pixels.
OVERLAPS = (32, 384)
TILE_SIDES = (512, 1280)
TILE_OVERLAPS = 6  # to a tile's side
MIN_TILE = 32
LEARNED_LIMIT = 100  # training never limits detections to fewer, so a lower limit is the user's own
SURE_SHARE = 0.6  # of a pass's limit; doubtful guesses take the rest
PROPOSALS_AN_OBJECT = 3


@dataclass(frozen=True)
class Scales:
    manifest: Manifest

    def by_frame(self, size: tuple[int, int]) -> float:
        return float(network_scale(np.array(size), *self.manifest.scaling))

    @property
    def trained(self) -> list[float]:
        """The distinct scales of the training images, the usual one first. Empty if they are unknown."""
        manifest = self.manifest
        if manifest.magnification.fixed or not manifest.sizes[0]:
            return [manifest.magnification.fixed or 1.0]
        if not manifest.magnification.trained:
            return [manifest.sizes[0] / manifest.native_size] if manifest.native_size else []
        least, usual, greatest = manifest.magnification.trained
        return [usual, *[least] * (usual > DISTINCT * least), *[greatest] * (greatest > DISTINCT * usual)]

    def candidates(self, size: tuple[int, int]) -> list[float]:
        """One scale for an image of a usual size. Any other may be a sharper photo, or a wider view."""
        scale, trained = self.by_frame(size), self.trained
        reach = TOLERANCE if self.manifest.magnification.trained else TOLERANCE * VERSION_1_SPREAD
        if not trained or min(trained) / reach <= scale <= max(trained) * reach:
            return [scale]
        return trained if size[0] * size[1] > MAX_IMAGE_PIXELS else [scale, *trained]  # no photo is so large

    @property
    def overlap(self) -> int:
        """Of tiles: nearly every object is whole in one of them."""
        manifest = self.manifest
        return int(np.clip(manifest.magnification.object_length or manifest.sizes[0] // 2, *OVERLAPS))

    @property
    def tile_side(self) -> int:
        return int(np.clip(TILE_OVERLAPS * self.overlap, *TILE_SIDES))

    def is_crowded(self, found: Predictions) -> bool:
        """Whether one pass found so many objects that a limit may have dropped others."""
        layers = self.manifest.layers
        limit = layers.get("TEST.DETECTIONS_PER_IMAGE", LEARNED_LIMIT)
        room = SURE_SHARE * limit
        if layers.get("MODEL.ROI_BOX_HEAD.NAME"):
            room = min(room, layers["MODEL.RPN.POST_NMS_TOPK_TEST"] / PROPOSALS_AN_OBJECT)
        return limit >= LEARNED_LIMIT and (found.scores >= self.manifest.threshold).sum() >= room
