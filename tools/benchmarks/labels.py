"""Labels in other formats: what a round trip keeps, how easy pre-labels are to edit, and reading speed."""

import shutil
import tempfile
from argparse import Namespace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as mask_api
from scipy.optimize import linear_sum_assignment

from benchmarks import best_times, report
from benchmarks.training import run_folder
from eigencontour_d2.api import convert, load_predictor, predict, read_dataset
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.rle import Rle

YOLO_FILES, LABEL_IMAGES = 10_000, 1_000


def _masks_by_image(dataset: CocoDataset) -> dict[str, list[Rle]]:
    return {
        Path(image.file_name).stem: [dataset.rle(index) for index in objects if dataset.usable[index]]
        for image, objects in zip(dataset.images, dataset.objects_by_image(), strict=True)
    }


def _mean_iou(before: dict[str, list[Rle]], after: dict[str, list[Rle]]) -> float:
    """An object that is lost counts as 0."""
    total = 0.0
    for name, masks in before.items():
        if masks and after[name]:
            ious = mask_api.iou(masks, after[name], [0] * len(after[name]))
            total += ious[linear_sum_assignment(ious, maximize=True)].sum()
    return total / sum(map(len, before.values()))


def run_formats(args: Namespace) -> None:
    source = args.data / "people/train.json"
    before = _masks_by_image(read_dataset(source))
    for name in ("coco", "yolo", "labelme", "labels", "geojson"):
        with tempfile.TemporaryDirectory() as folder:
            losses = convert(source, output := Path(folder, "out.json" if name == "coco" else "out"), name)[
                "losses"
            ]
            after = _masks_by_image(read_dataset(output))
        counts = " of ".join(f"{sum(map(len, each.values())):,}" for each in (after, before))
        print(f"{name}: {counts} objects, mean IoU {_mean_iou(before, after):.4f}; {losses}", flush=True)


def run_prelabels(args: Namespace) -> None:
    """With the runs that the `train` part has made."""
    for name in args.datasets:
        predictor = load_predictor(run_folder(args, name, "default", args.seeds[0]))
        val = read_dataset(path := args.data / name / "val.json", args.data / name)
        objects = {Path(image.file_name).stem: predictor(image.path or "").objects() for image in val.images}
        with tempfile.TemporaryDirectory() as folder:
            predict(predictor, path, folder, to=["labelme"])
            labels = read_dataset(Path(folder, "labelme"))
        iou = _mean_iou({stem: each.rles() or [] for stem, each in objects.items()}, _masks_by_image(labels))
        whole = np.median(np.concatenate([np.diff(each.shapes.vertex_offsets) for each in objects.values()]))
        vertices = np.median(np.diff(labels.outlines.vertex_offsets))
        print(f"{name}: a median of {vertices:g} vertices in place of {whole:g}, at a mean IoU of {iou:.4f}")


def _repeat(pairs: list[tuple[Path, Path]], count: int, images: Path, labels: Path) -> None:
    for number, pair in enumerate(islice(cycle(pairs), count)):
        for path, folder in zip(pair, (images, labels), strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / f"{number}{path.suffix}")


def _time_yolo(data: Path, folder: Path) -> None:
    from supervision import DetectionDataset

    convert(data / "people/train.json", folder / "people", "yolo")
    photos = sorted(folder.glob("people/images/train/*"))
    pairs = [(photo, folder / f"people/labels/train/{photo.stem}.txt") for photo in photos]
    _repeat(pairs, YOLO_FILES, folder / "images", folder / "labels")
    (layout := folder / "data.yaml").write_text("train: images\nnames: [person]\n")
    places: list[Any] = [str(path) for path in (folder / "images", folder / "labels", layout)]
    ours, theirs = best_times(
        lambda: read_dataset(layout), lambda: DetectionDataset.from_yolo(*places), rounds=2
    )
    report(f"{YOLO_FILES:,} YOLO files", ours, "supervision", theirs)


def _time_label_images(data: Path, folder: Path) -> None:
    pairs = [
        (photo, data / "dsb2018/train/masks" / photo.name)
        for photo in sorted(data.glob("dsb2018/train/images/*"))
    ]
    _repeat(pairs, LABEL_IMAGES, folder / "images", folder / "masks")
    masks = sorted(folder.glob("masks/*"))

    def decode(chunk: slice) -> None:
        for path in masks[chunk]:
            cv2.imread(str(path), cv2.IMREAD_UNCHANGED)

    jobs = (
        lambda: read_dataset(folder),
        lambda: decode(slice(None)),
        lambda: list(map_chunks(decode, len(masks), 32)),
    )
    ours, alone, threaded = best_times(*jobs, rounds=7)
    report(f"{LABEL_IMAGES:,} label images", ours, "decoding them in a loop", alone, "ms")
    report(f"{LABEL_IMAGES:,} label images", ours, "decoding them on all cores", threaded, "ms")


def run_reading(args: Namespace) -> None:
    for time_reader in (_time_label_images, _time_yolo):
        with tempfile.TemporaryDirectory() as folder:
            time_reader(args.data, Path(folder))
