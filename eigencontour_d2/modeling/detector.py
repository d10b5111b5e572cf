"""The one-stage eigencontour detector."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone, detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.preprocessing import network_size
from eigencontour_d2.manifest import USUAL_MIN_SCORE
from eigencontour_d2.modeling.anchor_head import AnchorHead
from eigencontour_d2.modeling.decoder import ContourDecoder, Guesses
from eigencontour_d2.modeling.dense_head import Candidates, DenseHead, inside_boxes, pick
from eigencontour_d2.modeling.layers import padded_to, quickest_layout
from eigencontour_d2.modeling.point_head import PointHead

HEADS = {"AnchorHead": AnchorHead, "PointHead": PointHead}
CANDIDATES_PER_DETECTION = 20  # how many enter NMS, for each that may leave it
MAX_MAP_CANDIDATES = 6000  # NMS by shape compares all their boxes at once, which takes about 1 GB
FAINT, FAINT_ROOM = 2, 32  # the first is in candidate thresholds
IMAGENET_STD = 58  # the ray step wants pixels of unit spread, which some stock configs do not give


@META_ARCH_REGISTRY.register()
class EigenContourDetector(nn.Module):
    """A dense head regresses boxes, classes, centres and coefficients; a decoder makes the contours."""

    reads_outlines = True  # and `ignored_boxes`: the mapper need give no masks, and paint over nothing
    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        head: DenseHead,
        decoder: ContourDecoder,
        in_features: Sequence[str],
        ray_feature: str | None = None,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        candidate_threshold: float = 0.1,
        nms_threshold: float = 0.5,
        hull_threshold: float = 0.45,
        max_detections: int = 100,
        scale: float = 0,
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.decoder = backbone, head, decoder
        self.in_features, self.ray_feature = list(in_features), ray_feature
        self.layout = quickest_layout(backbone)
        self.candidate_threshold, self.scale = candidate_threshold, scale
        self.nms_thresholds, self.max_detections = (nms_threshold, hull_threshold), max_detections
        self.register_buffer("pixel_mean", torch.tensor(list(pixel_mean)).view(-1, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(list(pixel_std)).view(-1, 1, 1), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        yolo = cfg.MODEL.YOLO
        if yolo.HEAD not in HEADS:
            raise InputError(f"MODEL.YOLO.HEAD is {yolo.HEAD!r}; choose from {', '.join(HEADS)}")
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        ray_feature = yolo.RAY_FEATURE if cfg.MODEL.CONTOURS.RAY_STEP.ENABLED else None
        if missing := {*yolo.IN_FEATURES, ray_feature} - {None, *shapes}:
            raise InputError(f"MODEL.YOLO asks for {missing}, but the backbone gives {', '.join(shapes)}")
        channels = len(cfg.MODEL.PIXEL_MEAN)
        decoder = ContourDecoder(cfg, shapes.get(ray_feature), channels, min_score=yolo.SCORE_THRESH_TEST)
        outputs = {"num_classes": len(decoder.coder.classes), "contour_size": decoder.output_size}
        return {
            "backbone": backbone,
            "head": HEADS[yolo.HEAD](cfg, input_shapes=list(map(shapes.get, yolo.IN_FEATURES)), **outputs),
            "decoder": decoder,
            "in_features": yolo.IN_FEATURES,
            "ray_feature": ray_feature,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            # Whoever asks for unusually low scores must get more candidates too.
            "candidate_threshold": yolo.CANDIDATE_THRESH * min(yolo.SCORE_THRESH_TEST / USUAL_MIN_SCORE, 1),
            "nms_threshold": yolo.NMS_THRESH_TEST,
            "hull_threshold": yolo.GUESS_NMS_THRESH,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "scale": cfg.INPUT.SCALE,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """Losses in training, and otherwise an `{"instances": Instances}` for each image.

        Beside detectron2's usual keys, an input may hold `ignored_boxes`: (n, 4) regions, such as
        crowds, that are not learned as background.
        """
        images = self.preprocess([self._at_scale(entry) for entry in batched_inputs])
        if self.training:
            return self._losses(images.tensor, batched_inputs)
        limits = torch.tensor([(width, height) for height, width in images.image_sizes], device=self.device)
        guesses, scores = self.detect(images.tensor, limits)
        fields = (values.split(guesses.counts) for values in (guesses.boxes, scores, guesses.classes))
        results = [
            Instances(size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
            for size, boxes, scores, classes in zip(images.image_sizes, *fields, strict=True)
        ]
        own_limits = limits.repeat_interleave(torch.tensor(guesses.counts, device=self.device), dim=0)
        results = self.decoder.with_contours(guesses, results, own_limits)
        outputs = []
        for instances, entry in zip(results, batched_inputs, strict=True):
            height, width = instances.image_size
            size = entry.get("height", height), entry.get("width", width)
            outputs.append({"instances": detector_postprocess(instances, *size)})
        return outputs

    def _at_scale(self, entry: dict[str, Any]) -> Tensor:
        """detectron2's own scripts know no fixed scale, and leave an image for such a model as it is."""
        image = entry["image"]
        size = (entry.get("height"), entry.get("width"))
        if self.training or not self.scale or entry.get("is_scaled") or image.shape[1:] != size:
            return image
        sides = network_size(torch.tensor(size), (0, 0, self.scale)).long().tolist()
        return F.interpolate(image[None].float(), sides, mode="bilinear", antialias=self.scale <= 0.5)[0]

    def preprocess(self, images: Sequence[Tensor]) -> ImageList:
        """(3, H, W) images, normalised and padded into one batch."""
        # detectron2's main branch has these constraints; 0.6's `ImageList` cannot take them.
        constraints = getattr(self.backbone, "padding_constraints", None) or {}
        normalised = [(image.to(self.device) - self.pixel_mean) / self.pixel_std for image in images]
        step = constraints.get("size_divisibility", self.backbone.size_divisibility)
        batch = ImageList.from_tensors(normalised, step)
        if side := constraints.get("square_size"):
            batch.tensor = padded_to(batch.tensor, side, side)
        return batch

    def _look(self, images: Tensor) -> tuple[Candidates, Tensor | None, Tensor | None]:
        """The candidates, and the features and pixels for the ray step."""
        features = self.backbone(images.contiguous(memory_format=self.layout))
        candidates = self.head([features[name] for name in self.in_features])
        if self.training and comm.get_world_size() > 1:
            # Distributed training needs a gradient for every weight, also of levels that nothing reads.
            unread = features.keys() - {*self.in_features, self.ray_feature}
            nothing = 0 * sum(features[name].mean() for name in unread)
            candidates = candidates._replace(logits=candidates.logits + nothing)
        if self.ray_feature is None:
            return candidates, None, None
        return candidates, features[self.ray_feature], images * (self.pixel_std / IMAGENET_STD)

    def _losses(self, images: Tensor, batched_inputs: list[dict[str, Any]]) -> dict[str, Tensor]:
        targets = [entry["instances"].to(self.device) for entry in batched_inputs]
        self.decoder.add_targets(targets)
        self.head.prepare(self.decoder.coder.shapes)
        candidates, features, pixels = self._look(images)
        regions = (entry.get("ignored_boxes", torch.zeros(0, 4)).to(self.device) for entry in batched_inputs)
        ignored = torch.stack([inside_boxes(candidates.points, boxes).any(dim=0) for boxes in regions])
        losses, positives = self.head.losses(candidates, targets, ignored)

        matched = [instances[found.objects] for instances, found in zip(targets, positives, strict=True)]
        classes = torch.cat([each.gt_classes for each in matched])
        weights = torch.cat([each.weights for each in positives])
        boxes, outputs = pick(candidates.boxes, positives), pick(candidates.contours, positives)
        seeds = candidates.points[torch.cat([each.candidates for each in positives]), :2]
        guesses = Guesses(list(map(len, matched)), boxes, classes, outputs, features, pixels, seeds)
        return losses | self.decoder.losses(guesses, matched, weights / weights.sum().clamp(min=1))

    def detect(self, images: Tensor, limits: Tensor) -> tuple[Guesses, Tensor]:
        """What survives NMS, and its scores, for normalised and padded images of `limits` (width, height)."""
        candidates, features, pixels = self._look(images)
        found, counts = [], []
        for index in range(len(images)):
            boxes = candidates.boxes[index].clamp(min=0).minimum(limits[index].repeat(2).float())
            scores = self.head.scores(candidates.logits[index])
            rows, classes, scores = self._select(boxes, candidates.contours[index], scores)
            found.append(
                (boxes[rows], classes, candidates.contours[index][rows], candidates.points[rows, :2], scores)
            )
            counts.append(rows.shape[0])
        boxes, classes, outputs, seeds, scores = map(torch.cat, zip(*found, strict=True))
        return Guesses(counts, boxes, classes, outputs, features, pixels, seeds), scores

    def _select(self, boxes: Tensor, outputs: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The candidate, class and score of each of one image's detections."""
        has_area = (boxes[:, 2:] - boxes[:, :2]).amin(dim=1, keepdim=True) > 0.1
        rows, classes = ((scores > self.candidate_threshold) & has_area).nonzero().unbind(1)
        scores, makes_maps = scores[rows, classes], self.decoder.makes_maps
        best = scores.argsort(descending=True)[: CANDIDATES_PER_DETECTION * self.max_detections]
        best = self._worth_a_map(best[:MAX_MAP_CANDIDATES], scores, 8 * FAINT_ROOM) if makes_maps else best
        guesses = Guesses([best.shape[0]], boxes[rows[best]], classes[best], outputs[rows[best]], None)
        distinct = self.decoder.distinct_guesses(guesses, scores[best], *self.nms_thresholds)
        kept = best[distinct[: self.max_detections]]
        kept = self._worth_a_map(kept, scores, FAINT_ROOM) if makes_maps else kept
        return rows[kept], classes[kept], scores[kept]

    def _worth_a_map(self, ranked: Tensor, scores: Tensor, room: int) -> Tensor:
        """All but the faint guesses past the first `room`. A crowd has hundreds, and few are objects."""
        ranks = torch.arange(ranked.shape[0], device=ranked.device)
        return ranked[(ranks < room) | (scores[ranked] > FAINT * self.candidate_threshold)]
