"""Data set records to model inputs: read, augment, then encode."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from detectron2.data.detection_utils import create_keypoint_hflip_indices, transform_keypoint_annotations
from detectron2.modeling import META_ARCH_REGISTRY, ROI_MASK_HEAD_REGISTRY
from detectron2.structures import Boxes, BoxMode, Instances, Keypoints, PolygonMasks

from eigencontour_d2.data.augmentations import PAD_COLOUR, largest_scale, training_augmentations
from eigencontour_d2.inference.preprocessing import network_input, network_scale
from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.image_files import load_picture
from eigencontour_d2.io.images import USUAL_RULE
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.manifest import flattened, pixel_rule
from eigencontour_d2.shapes.code import ShapeCode
from eigencontour_d2.shapes.outlines import Outlines

MIN_SIDE = 1.0  # pixels: a thinner remnant is ignored
MIN_VISIBLE_SHARE = 0.1  # of an object's box, after cropping
TARGET_FIELDS = ("gt_outline_boxes", "gt_centres", "gt_coefficients")


def image_tensor(image: np.ndarray, image_format: str) -> torch.Tensor:
    """An RGB image as detectron2's models take it."""
    return torch.from_numpy(image.transpose(2, 0, 1)[:: -1 if image_format == "BGR" else 1].copy())


def add_contour_targets(
    instances: Instances, outlines: Outlines, code: ShapeCode, which: np.ndarray | None
) -> None:
    """`which` holds each object's basis. The outlines go along, for targets that depend on predictions."""
    instances.gt_outlines = outlines
    # A data set's own boxes need not be tight, so the boxes of the encoding are kept beside them.
    for name, values in zip(TARGET_FIELDS, code.encode(outlines, which), strict=True):
        instances.set(name, torch.as_tensor(values, dtype=torch.float32, device=instances.gt_classes.device))


class ContourMapper:
    """Gives `image` and, for training, `instances` and `ignored_boxes`. It serves stock models too.

    `ContourMapper(cfg, is_train)` takes the arguments from a config.

    Args:
        is_train: whether to augment, and to give the ground truth.
        augmentations: detectron2's, or this plugin's.
        image_format: "RGB" or "BGR".
        sizes: the short side and the longest side to scale images to first, and then any fixed scale
            that overrules them. In training, images are only scaled down.
        rule: the channels to take, and how deep images become 8 bits.
        code: the model's own, to encode with. Without it, the model encodes the outlines.
        class_names: to find each class's basis, if the code has several.
        polygon_masks: also give `gt_masks`, for detectron2's mask heads.
        hide_unlabelled: paint over objects with no mask, for models that do not read `ignored_boxes`.
        keypoint_flips: each keypoint's index in a mirrored image, to give `gt_keypoints`.
        cache_megabytes: of decoded images to keep.

    >>> from detectron2.data import DatasetCatalog
    >>> register_coco("mapped", "train.json")
    >>> inputs = ContourMapper(get_config("default", ["INPUT.WINDOW", 96]))(DatasetCatalog.get("mapped")[0])
    >>> tuple(inputs["image"].shape), inputs["instances"].has("gt_outlines")
    ((3, 96, 96), True)
    """

    @configurable
    def __init__(
        self,
        *,
        is_train: bool = True,
        augmentations: Sequence[T.Augmentation] = (),
        image_format: str = "RGB",
        sizes: Sequence[float] = (0, 0),
        rule: PixelRule = USUAL_RULE,
        code: ShapeCode | None = None,
        class_names: Sequence[str] = (),
        polygon_masks: bool = False,
        hide_unlabelled: bool = False,
        keypoint_flips: Sequence[int] | None = None,
        cache_megabytes: int = 0,
    ) -> None:
        self.is_train, self.augmentations = is_train, T.AugmentationList(list(augmentations))
        self.image_format, self.rule = image_format, rule
        self.sizes, self.code, self.keypoint_flips = sizes, code, keypoint_flips
        self.basis_of_class = code.basis_indices(class_names) if code and code.classes else None
        self.polygon_masks, self.hide_unlabelled = polygon_masks, hide_unlabelled
        self.cache: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
        self.cache_room = cache_megabytes * 2**20

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        settings = {
            "is_train": is_train,
            "image_format": cfg.INPUT.FORMAT,
            "rule": pixel_rule(flattened(cfg)),
        }
        if not is_train:
            return {**settings, "sizes": (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, cfg.INPUT.SCALE)}
        is_one_stage = hasattr(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), "reads_outlines")
        has_contour_head = hasattr(ROI_MASK_HEAD_REGISTRY.get(cfg.MODEL.ROI_MASK_HEAD.NAME), "reads_outlines")
        # Shrinking once, before the cache, spares each step the large original.
        shrinks = cfg.INPUT.WINDOW and not cfg.INPUT.CROP.ENABLED
        flips = create_keypoint_hflip_indices(cfg.DATASETS.TRAIN) if cfg.MODEL.KEYPOINT_ON else None
        return {
            **settings,
            "augmentations": training_augmentations(cfg),
            "sizes": (max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN, largest_scale(cfg))
            if shrinks
            else (0, 0),
            "polygon_masks": not (is_one_stage or has_contour_head),
            "hide_unlabelled": not is_one_stage,
            "keypoint_flips": flips,
            "cache_megabytes": cfg.DATALOADER.CACHE_MEGABYTES,
        }

    def _scaled_image(self, record: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The pixels, and the original's height and width."""
        name = record.get("original", record["file_name"])
        key = (name, record.get("window"))
        if key in self.cache:
            return self.cache[key]
        if "window" in record:  # a patch of a slide
            x0, y0, x1, y1 = record["window"]
            image = np.array(np.load(record["store"], "r")[y0:y1, x0:x1])
        else:
            listed = ImageRecord(0, name, record.get("width", 0), record.get("height", 0), Path(name))
            image = load_picture(listed, self.rule).whole()
        size = np.array(image.shape[:2])
        if network_scale(size, *self.sizes) < 1 or not self.is_train:
            image = network_input(image, self.sizes)
        if image.nbytes <= self.cache_room:
            self.cache[key], self.cache_room = (image, size), self.cache_room - image.nbytes
        return image, size

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        image, (height, width) = self._scaled_image(record)
        inputs = {key: value for key, value in record.items() if key not in ("annotations", "outlines")}
        inputs.update(height=int(height), width=int(width))
        if self.is_train:
            resize = T.ResizeTransform(height, width, *image.shape[:2])
            image = self._add_targets(inputs, record, image, resize)
        inputs["image"] = image_tensor(image, self.image_format)
        return inputs

    def _add_targets(
        self, inputs: dict[str, Any], record: dict[str, Any], image: np.ndarray, resize: T.Transform
    ) -> np.ndarray:
        annotations = record.get("annotations", [])
        outlines, has_mask = _outlines(record)
        outlines = outlines.with_vertices(resize.apply_coords(outlines.vertices.copy()))
        is_object = has_mask & ~np.array([entry.get("iscrowd", 0) for entry in annotations], bool)
        labels = None
        if "sem_seg_file_name" in record:
            labels = detection_utils.read_image(record["sem_seg_file_name"], "L").squeeze(2)
            labels = resize.apply_segmentation(labels)
        augmented = T.AugInput(image, boxes=outlines.boxes()[is_object], sem_seg=labels)
        transforms = self.augmentations(augmented)
        image, size = augmented.image, augmented.image.shape[:2]

        whole = outlines.with_vertices(transforms.apply_coords(outlines.vertices))
        outlines = whole.clipped(size[::-1])
        boxes = outlines.boxes()
        kept = np.flatnonzero(is_object & _shows_enough(boxes, whole.boxes()))
        inputs["ignored_boxes"] = torch.from_numpy(np.delete(boxes, kept, axis=0)).float()
        if self.hide_unlabelled and not has_mask.all():
            image = _painted_over(image, boxes[~has_mask], boxes[kept])

        outlines, annotations = outlines.take(kept), [annotations[index] for index in kept]
        classes = np.array([entry["category_id"] for entry in annotations], np.int64)
        instances = inputs["instances"] = Instances(size)
        instances.gt_boxes = Boxes(torch.from_numpy(boxes[kept]))
        instances.gt_classes = torch.from_numpy(classes)
        instances.gt_outlines = outlines
        if self.code is not None:
            which = None if self.basis_of_class is None else self.basis_of_class[classes]
            add_contour_targets(instances, outlines, self.code, which)
        if self.polygon_masks:
            instances.gt_masks = PolygonMasks([outlines.polygons(index) for index in range(len(outlines))])
        if self.keypoint_flips is not None:
            moves = (T.TransformList([resize, transforms]), size, self.keypoint_flips)
            points = [transform_keypoint_annotations(entry["keypoints"], *moves) for entry in annotations]
            instances.gt_keypoints = Keypoints(np.reshape(points, (len(points), len(self.keypoint_flips), 3)))
        if labels is not None:
            inputs["sem_seg"] = torch.from_numpy(augmented.sem_seg.astype(np.int64))
        return image


def _outlines(record: dict[str, Any]) -> tuple[Outlines, np.ndarray]:
    """Each annotation's shape, and whether it is a mask. One without a mask has its box as its shape."""
    annotations = record.get("annotations", [])
    has_mask = np.array([each.get("has_mask", bool(each.get("segmentation"))) for each in annotations], bool)
    if "outlines" in record and len(record["outlines"]) == len(annotations):
        return record["outlines"], has_mask

    def box_polygon(entry: dict[str, Any]) -> list[list[float]]:
        x0, y0, x1, y1 = BoxMode.convert(list(entry["bbox"]), entry["bbox_mode"], BoxMode.XYXY_ABS)
        return [[x0, y0, x1, y0, x1, y1, x0, y1]]

    segmentations = (entry.get("segmentation") or box_polygon(entry) for entry in annotations)
    return Outlines.from_segmentations(segmentations), has_mask


def _shows_enough(boxes: np.ndarray, whole_boxes: np.ndarray) -> np.ndarray:
    """Which objects are whole after cropping, or at least more than a sliver."""
    sides, whole_sides = boxes[:, 2:] - boxes[:, :2], whole_boxes[:, 2:] - whole_boxes[:, :2]
    is_whole = (sides == whole_sides).all(axis=1) & (sides.min(axis=1) > 0)
    is_mostly_gone = sides.prod(axis=1) < MIN_VISIBLE_SHARE * whole_sides.prod(axis=1)
    return is_whole | ((sides.min(axis=1) >= MIN_SIDE) & ~is_mostly_gone)


def _painted_over(image: np.ndarray, hidden: np.ndarray, spared: np.ndarray) -> np.ndarray:
    is_hidden = np.zeros(image.shape[:2], bool)
    for boxes, value in ((hidden, True), (spared, False)):
        for x0, y0, x1, y1 in boxes.round().astype(int):
            is_hidden[y0:y1, x0:x1] = value
    return np.where(is_hidden[..., None], np.array(PAD_COLOUR, image.dtype), image)
