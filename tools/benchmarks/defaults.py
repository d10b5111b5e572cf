"""Whether the defaults give right answers: counts, mosaics, enlarged and deep images, and slides."""

import math
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile

from benchmarks import time_and_memory, with_image_paths
from benchmarks.training import run_folder, run_once
from eigencontour_d2.api import evaluate, load_predictor, predict, read_dataset
from eigencontour_d2.files import write_json
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.io.dataset import CocoDataset, coco_tables
from eigencontour_d2.io.images import read_image, write_image
from eigencontour_d2.io.splitting import split_paths, write_split

MOSAIC, ENLARGEMENT, SLIDE_SIDE, SLIDES = 4, 4, 8192, 3
HUGE_SIDE, HUGE_TILE = 30_000, 256
GREY = {"photometric": "minisblack", "planarconfig": "contig"}
# How to store 16-bit RGB pixels. The grey ones keep the first channel.
LAYOUTS: dict[str, Any] = {
    "RGB": (lambda deep: deep, {"photometric": "rgb", "tile": (64, 64), "compression": "lzw"}),
    "planar": (lambda deep: np.moveaxis(deep, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}),
    "five bands": (lambda deep: deep[..., [0] * 5], GREY),
    "min-is-white": (lambda deep: 65535 - deep[..., 0], {"photometric": "miniswhite"}),
    "float16": (lambda deep: (deep[..., 0] / 4000).astype(np.float16), {}),
}


def _files(args: Namespace, name: str) -> tuple[Path, Path]:
    """The files to train and to score on. The second chooses nothing, not even the threshold."""
    folder = args.data / name
    if (folder / "trainval.json").exists():
        write_split(read_dataset(folder / "trainval.json", folder), 0.2, args.runs / name)
        return split_paths(args.runs / name)
    return folder / "train.json", next(filter(Path.exists, [folder / "val.json", folder / "test.json"]))


def write_joined(
    dataset: CocoDataset,
    sheets: Sequence[Sequence[int]],
    width: int,
    path: Path,
    height: int = 0,
    zoom: int = 1,
) -> Path:
    """A data set in which each sheet's images lie in rows on one canvas, which is then enlarged by `zoom`."""
    objects = dataset.objects_by_image()
    images, annotations = [], []
    for number, members in enumerate(sheets):
        corners = []
        x = y = row_end = 0
        for image in (dataset.images[index] for index in members):
            x, y = (0, row_end) if x + image.width > width else (x, y)
            corners.append((x, y))
            x += image.width
            row_end = max(row_end, y + image.height)
        canvas = np.zeros((max(height, row_end), width, 3), np.uint8)
        for index, (x, y) in zip(members, corners, strict=True):
            pixels = read_image(dataset.images[index].path or "")
            canvas[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
            shapes = dataset.outlines.take(objects[index])
            shapes = shapes.with_vertices(zoom * (shapes.vertices + np.array([x, y])))
            for row, each in enumerate(objects[index]):
                ids = {"image_id": number, "category_id": dataset.categories[dataset.class_index[each]].id}
                parts = [part.tolist() for part in shapes.polygons(row)]
                annotations.append(ids | {"iscrowd": not dataset.usable[each], "segmentation": parts})
        images.append({"id": number, "file_name": f"{path.stem}-{number}.bmp"})
        write_image(path.with_name(f"{path.stem}-{number}.bmp"), cv2.resize(canvas, None, fx=zoom, fy=zoom))
    write_json(path, coco_tables([], dataset.categories) | {"images": images, "annotations": annotations})
    return path


def _scales(predictor: Predictor, val: CocoDataset, folder: Path) -> None:
    """For the commonest sizes of image."""
    sizes = [(image.height, image.width) for image in val.images]
    for size, count in Counter(sizes).most_common(3):
        side = min(math.isqrt(count), MOSAIC)
        members = [index for index, each in enumerate(sizes) if each == size][: side**2]
        if side > 1:
            apart = evaluate(val.with_images(np.array(members)), predictor)["AP"]
            mosaic = write_joined(val, [members], side * size[1], folder / "mosaic.json")
            large = write_joined(
                val, [[each] for each in members], size[1], folder / "large.json", zoom=ENLARGEMENT
            )
            joined, enlarged = (evaluate(path, predictor)["AP"] for path in (mosaic, large))
            scores = f"AP {apart:.1f} apart, {joined:.1f} joined, {enlarged:.1f} enlarged"
            print(f"  {side} x {side} of {size}: {scores}")


def _layouts(predictor: Predictor, val: CocoDataset, folder: Path) -> None:
    """As a camera would give them: 13 times the levels, on an offset of 400, with noise of 8."""
    random, content = np.random.default_rng(0), val.to_coco(as_labelled=True)
    pictures = [read_image(image.path or "") for image in val.images]
    is_grey = all(np.ptp(pixels, axis=2).max() == 0 for pixels in pictures)
    deep = [
        (13.0 * each + random.normal(400, 8, (*each.shape[:2], 1))).astype(np.uint16) for each in pictures
    ]
    for name, (stored, options) in list(LAYOUTS.items())[: None if is_grey else 2]:
        for number, (image, pixels) in enumerate(zip(content["images"], deep, strict=True)):
            image["file_name"] = f"{number}.tif"
            tifffile.imwrite(folder / image["file_name"], stored(pixels), **options)
        write_json(folder / "deep.json", content)
        print(f"  as {name} TIFF: AP {evaluate(folder / 'deep.json', predictor)['AP']:.1f}")


def run_defaults(args: Namespace) -> None:
    for name in args.datasets:
        (train, scored), run = _files(args, name), run_folder(args, name, "held-out", args.seeds[0])
        options = ["--images", args.data / name, "--minutes", args.minutes, "--seed", args.seeds[0]]
        run_once(run, "train", train, "-o", run, *options)
        predictor, val = load_predictor(run), read_dataset(scored, args.data / name)
        with tempfile.TemporaryDirectory() as folder:
            rows = predict(predictor, scored, folder, images=args.data / name)["objects"]
            score = evaluate(val, Path(folder, "results.json"))["AP"]
            counts = f"{rows} rows for {val.usable.sum()} objects, from a score of {predictor.threshold}"
            print(f"{name}: AP {score:.1f}; {counts}")
            _scales(predictor, val, Path(folder))
            _layouts(predictor, val, Path(folder))


def run_slides(args: Namespace) -> None:
    """`nuclei` trained as slides and apart, each scored on the validation images apart."""
    data, seed = args.data / "nuclei", args.seeds[0]
    train = read_dataset(data / "train.json", data)
    sheets = [range(first, len(train.images), SLIDES) for first in range(SLIDES)]
    slides = write_joined(train, sheets, SLIDE_SIDE, args.runs / "slides/train.json", height=SLIDE_SIDE)
    for label, path in (("default", data / "train.json"), ("slides", slides)):
        run = run_folder(args, "nuclei", label, seed)
        run_once(run, "train", path, "-o", run, "--minutes", args.minutes, "--seed", seed)
        print(f"nuclei, {label}: AP {evaluate(data / 'val.json', load_predictor(run))['AP']:.1f}")


def run_huge(args: Namespace) -> None:
    """A 16-bit slide that is paved with validation images of `nuclei`."""
    data, run = args.data / "nuclei", run_folder(args, "nuclei", "fast", args.seeds[0])
    options = [
        "--val",
        data / "val.json",
        "--config",
        "fast",
        "--minutes",
        args.minutes,
        "--seed",
        args.seeds[0],
    ]
    run_once(run, "train", data / "train.json", "-o", run, *options)
    greys = (read_image(path)[..., 0].astype(np.uint16) for path in with_image_paths(data / "val.json")[1])
    tiles = [13 * grey + 400 for grey in greys if grey.shape == (HUGE_TILE, HUGE_TILE)]
    paving = islice(cycle(tiles), math.ceil(HUGE_SIDE / HUGE_TILE) ** 2)
    layout: dict[str, Any] = {"shape": (HUGE_SIDE, HUGE_SIDE), "tile": (HUGE_TILE, HUGE_TILE)}
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(
            slide := Path(folder, "slide.tif"), paving, dtype=np.uint16, compression="zstd", **layout
        )
        words = ["predict", run, slide, "-o", Path(folder, "found"), "--csv"]
        seconds, memory = time_and_memory("-m", "eigencontour_d2", *words)
    print(f"{HUGE_SIDE:,} x {HUGE_SIDE:,} pixels: {seconds:.0f} s, {memory:.2f} GB")
