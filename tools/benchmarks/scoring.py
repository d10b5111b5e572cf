"""Boundary F against `vos-benchmark`, and AP against pycocotools."""

import contextlib
import io
import tempfile
from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks import best_times, report
from eigencontour_d2.api import evaluate
from eigencontour_d2.files import json_list_writer, read_json, write_json
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.metrics.boundary import boundary_f, score_pairs
from eigencontour_d2.shapes.fitting import fit_code
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.rle import polygons_to_rles, rles_to_bitmaps

IMAGES, DETECTIONS, PAIRS = 5000, 100, 300


def _rough_polygons(dataset: CocoDataset) -> np.ndarray:
    """What a good detector might predict for each object."""
    code = fit_code(dataset.outlines, 12, rays=48)
    return code.decode(*code.encode(dataset.outlines))


def run_boundary(args: Namespace) -> None:
    if not find_spec("vos_benchmark"):
        print("boundary: skipped; `pip install vos-benchmark` for the peer")
        return
    from vos_benchmark.evaluator import Evaluator

    dataset = read_coco(args.data / "coco_shapes/val.json")
    chosen = np.flatnonzero(dataset.usable & (dataset.frame_sizes() == (640, 480)).all(axis=1))[:PAIRS]
    rles = (
        polygons_to_rles(_rough_polygons(dataset)[chosen], 480, 640),
        [dataset.rle(index) for index in chosen],
    )
    bitmaps = [rles_to_bitmaps(each, 480, 640) for each in rles]

    def peer() -> list[float]:
        evaluator = Evaluator()
        for predicted, true in zip(*bitmaps, strict=True):
            evaluator.feed_frame(predicted.view(np.uint8), true.view(np.uint8))
        return evaluator.boundary_f[1]

    jobs: dict[str, Callable[[], Any]] = {
        "from RLE, in a batch": lambda: (
            score_pairs(MaskBatch.from_rles(rles[0]), MaskBatch.from_rles(rles[1])).f
        ),
        "from RLE": lambda: list(map(boundary_f, *rles)),
        "from bitmaps": lambda: list(map(boundary_f, *bitmaps)),
    }
    expected = peer()
    assert all(np.allclose(job(), expected) for job in jobs.values())
    theirs, *times = best_times(peer, *jobs.values())
    for name, ours in zip(jobs, times, strict=True):
        report(
            f"boundary F of one pair {name}", ours / len(chosen), "vos-benchmark", theirs / len(chosen), "us"
        )


def _write_large_pair(source: Path, truth: Path, results: Path) -> None:
    """The sample's images, repeated. A detection is a shifted rough outline, often misnamed."""
    dataset, content, random = read_coco(source), read_json(source), np.random.default_rng(0)
    polygons, boxes = _rough_polygons(dataset), dataset.outlines.boxes()
    samples = []
    for image, objects in zip(dataset.images, dataset.objects_by_image(), strict=True):
        if len(objects):
            picks = random.choice(objects, DETECTIONS)
            shifts = random.normal(0, 0.2, (DETECTIONS, 2)) * (boxes[picks, 2:] - boxes[picks, :2])
            classes = np.where(
                random.random(DETECTIONS) < 0.6,
                dataset.class_index[picks],
                random.integers(len(dataset.categories), size=DETECTIONS),
            )
            rles = polygons_to_rles(polygons[picks] + shifts[:, None], image.height, image.width)
            found = [
                {"category_id": dataset.categories[index].id, "segmentation": rle}
                for index, rle in zip(classes, rles, strict=True)
            ]
            samples.append((image.to_coco(), [content["annotations"][index] for index in objects], found))
    images, annotations = [], list[dict[str, Any]]()
    with json_list_writer(results) as extend:
        for image_id in range(IMAGES):
            entry, labelled, found = samples[image_id % len(samples)]
            images.append({**entry, "id": image_id})
            annotations += [
                {**each, "image_id": image_id, "id": len(annotations) + n}
                for n, each in enumerate(labelled, 1)
            ]
            extend([{**each, "image_id": image_id, "score": round(random.random(), 4)} for each in found])
    write_json(truth, {**content, "images": images, "annotations": annotations})


def run_evaluate(args: Namespace) -> None:
    scores = []

    def peer() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            coco = COCO(truth)
            scorer = COCOeval(coco, coco.loadRes(str(results)), "segm")
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        scores.append(100 * scorer.stats[0])

    evaluate(args.data / "results/cocoapi_gt.json", args.data / "results/cocoapi_results.json")  # compiles
    with tempfile.TemporaryDirectory() as folder:
        truth, results = Path(folder) / "truth.json", Path(folder) / "results.json"
        _write_large_pair(args.data / "coco_shapes/val.json", truth, results)
        ours, theirs = best_times(lambda: scores.append(evaluate(truth, results)["AP"]), peer, rounds=1)
    assert abs(scores[0] - scores[1]) < 1e-6
    report(f"all metrics on {IMAGES:,} images, from the files", ours, "pycocotools' mask AP", theirs)
