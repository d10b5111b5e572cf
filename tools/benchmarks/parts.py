"""The mask head and the mapper, against detectron2's own."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2 import model_zoo
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, DatasetMapper
from detectron2.data.datasets import load_coco_json
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, Instances

from benchmarks import best_times, report
from eigencontour_d2.cli import tune_process
from eigencontour_d2.data.catalog import get_dataset, register_paths
from eigencontour_d2.data.mapper import ContourMapper
from eigencontour_d2.engine.models import new_model, parts_of
from eigencontour_d2.model_zoo import get_config
from eigencontour_d2.modeling.coder import ContourCoder
from eigencontour_d2.modeling.instances import to_predictions
from eigencontour_d2.shapes.fitting import fit_detector_code

DETECTIONS, HEIGHT, WIDTH = 100, 480, 640


def _head_job(cfg: CfgNode, boxes: torch.Tensor) -> Callable[[], Any]:
    """From a pyramid's maps and boxes to RLE. The weights are random, which costs a head no time."""
    model: Any = new_model(cfg, {}).eval()
    coders = parts_of(model, ContourCoder)
    for coder in coders:
        coder.prepare()
    features = model.backbone(torch.randn(1, 3, HEIGHT, WIDTH).contiguous(memory_format=torch.channels_last))

    def job() -> Any:
        # With no scores yet, the contour head drops no duplicates, so both heads make 100 masks.
        found = Instances(
            (HEIGHT, WIDTH), pred_boxes=Boxes(boxes), pred_classes=torch.zeros(len(boxes), dtype=torch.int64)
        )
        found = detector_postprocess(
            model.roi_heads.forward_with_given_boxes(features, [found])[0], HEIGHT, WIDTH
        )
        found.scores = torch.ones(len(found))
        return to_predictions(found).to_coco(1, [1]) if coders else instances_to_coco_json(found, 1)

    assert len(job()) == DETECTIONS
    return job


@torch.no_grad()
def run_head(args: Namespace) -> None:
    tune_process()
    name = str(args.data / "people/train.json")
    register_paths([name])
    boxes = torch.tensor(
        get_dataset(name).usable_shapes()[0].clipped((WIDTH, HEIGHT)).boxes(), dtype=torch.float32
    )
    boxes = boxes[Boxes(boxes).nonempty(1.0)][:DETECTIONS]
    shared = ["DATASETS.TRAIN", (name,), "MODEL.ROI_HEADS.NUM_CLASSES", 1, "MODEL.TIMM.PRETRAINED", False]
    stock = model_zoo.get_config_file("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml")
    for label, pair in {
        "R50-FPN": ("COCO/eigen_rcnn_R_50_FPN_1x", stock),
        "CPU-sized": ("eigen_rcnn", "mask_rcnn"),
    }.items():
        ours, theirs = best_times(
            *(_head_job(get_config(config, shared), boxes) for config in pair), rounds=7
        )
        report(f"{label} head to RLE, {DETECTIONS} detections", ours, "stock head", theirs, "ms")


def _map_all(mapper: Callable[[Any], Any], records: list[Any]) -> None:
    for record in records:
        mapper(record)


def run_mapper(args: Namespace) -> None:
    for folder in (args.data / name for name in args.datasets):
        name = str(folder / "val.json")
        register_paths([name])
        dataset = get_dataset(name)
        # The stock mapper needs bitmaps if any object is an RLE.
        mask_format = "bitmask" if any(dataset.usable[index] for index in dataset.rles) else "polygon"
        cfg = get_config("mask_rcnn", ["INPUT.MASK_FORMAT", mask_format])
        stock = DatasetMapper(cfg, True)
        mapper = ContourMapper(
            augmentations=stock.augmentations.augs, code=fit_detector_code(dataset.usable_shapes()[0])
        )
        records = DatasetCatalog.get(name)
        as_polygons = DatasetMapper(get_config("mask_rcnn"), True)
        plain = [{key: value for key, value in record.items() if key != "outlines"} for record in records]
        jobs = (mapper, records), (stock, load_coco_json(name, folder / "images")), (as_polygons, plain)
        ours, *theirs = (
            time / len(records) for time in best_times(*(partial(_map_all, *job) for job in jobs))
        )
        report(
            f"mapper, one image of {folder.name}",
            ours,
            "stock mapper, the quicker of its mask formats",
            min(theirs),
            "ms",
        )
