"""Measurements against scikit-image, and what `analyze` makes of live and dead worms."""

import tempfile
from argparse import Namespace
from itertools import count, cycle
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks import best_times, report, time_and_memory, with_image_paths
from benchmarks.training import run_folder
from eigencontour_d2 import Outlines, Predictions, ShapeSpace, analyze, predict, read_dataset, read_image
from eigencontour_d2.files import read_json, write_csv, write_json
from eigencontour_d2.study.differences import Members, permutation_p

MEASURED, ANALYSED, TRIALS = 10_000, 100_000, 200
PROPERTIES = ["area", "perimeter", "centroid", "axis_major_length", "axis_minor_length", "orientation"]
PROPERTIES += ["eccentricity", "solidity", "feret_diameter_max", "euler_number", "bbox", "intensity_mean"]
LAST_LIVE_COLUMN = 12


def _time_measures(path: Path) -> None:
    """Each side starts from its own form of the objects, with the image in memory."""
    from skimage.measure import regionprops_table

    dataset, paths = with_image_paths(path)
    jobs, total = [], 0
    for image_path, members in zip(paths, dataset.objects_by_image(), strict=True):
        shapes, image = dataset.outlines[members[dataset.usable[members]]], read_image(image_path)
        scores, classes = np.ones(len(shapes)), np.zeros(len(shapes), int)
        found = Predictions(image.shape[0], image.shape[1], shapes.boxes(), scores, classes, shapes)
        jobs.append((found, found.label_image(), image))
        if (total := total + len(shapes)) >= MEASURED:
            break
    ours, theirs = best_times(
        lambda: [found.measure(image) for found, _, image in jobs],
        lambda: [regionprops_table(labels, image, PROPERTIES) for _, labels, image in jobs],
        rounds=2,
    )
    report(f"{path.parent.name}, {total:,} objects", ours, "regionprops_table", theirs)


def run_measures(args: Namespace) -> None:
    for name in ("dsb2018", "people"):
        _time_measures(args.data / name / "train.json")


def _copies(shapes: Outlines, random: np.random.Generator) -> Outlines:
    """Each is turned, scaled and mirrored, and lies at the top left of a frame of 2,000 pixels."""
    counts = np.diff(shapes.vertex_offsets)
    factors = random.uniform(0.7, 2, len(shapes)) * np.exp(1j * random.uniform(0, 2 * np.pi, len(shapes)))
    moved = shapes.with_vertices(
        (shapes.vertices.view(complex).conj() * factors.repeat(counts)[:, None]).view(float)
    )
    corners = moved.boxes()[:, :2] - random.uniform(2, 3, (len(shapes), 2))
    return moved.with_vertices(moved.vertices - corners.repeat(counts, axis=0))


def _invariance(args: Namespace) -> None:
    for name in ("worms", "coco_shapes", "nuclei"):
        shapes = read_dataset(args.data / name / "val.json").usable_shapes()[0]
        space, copies = ShapeSpace.fit(shapes), _copies(shapes, np.random.default_rng(0))
        scores, masks = space.transform(shapes), Outlines.from_segmentations(copies.rles(2000, 2000))
        for kind, each in (("outline", copies), ("mask", masks)):
            is_there = np.diff(each.shape_offsets) > 0
            gaps = np.linalg.norm(space.transform(each[is_there]) - scores[is_there], axis=1) / np.median(
                pdist(scores)
            )
            print(f"{name}, copy as {kind}: median {np.median(gaps):.4f}, mean {gaps.mean():.4f}")


def _repeated(content: dict, total: int) -> dict:
    """The same images and objects under new names, up to that many objects."""
    images, annotations = [], []
    own: dict[int, list[dict]] = {image["id"]: [] for image in content["images"]}
    for entry in content["annotations"]:
        own[entry["image_id"]].append(entry)
    for id_, image in zip(count(), cycle(content["images"])):
        images.append(image | {"id": id_, "file_name": f"{id_}.jpg"})
        annotations += [entry | {"image_id": id_, "id": None} for entry in own[image["id"]]]
        if len(annotations) >= total:
            break
    return content | {"images": images, "annotations": annotations}


def _worms(args: Namespace, folder: Path) -> None:
    train, val = (read_json(args.data / f"worms/{split}.json") for split in ("train", "val"))
    for entry in val["images"]:
        entry["id"] += ANALYSED
    for entry in val["annotations"]:
        entry["image_id"] += ANALYSED
    write_json(folder / "all.json", train | {key: train[key] + val[key] for key in ("images", "annotations")})
    dataset, groups = read_dataset(folder / "all.json"), folder / "groups.csv"
    names = [image.file_name for image in dataset.images]
    write_csv(
        groups, [("file_name", "group"), *((name, int(name[1:3]) <= LAST_LIVE_COLUMN) for name in names)]
    )
    sources = {"all true masks": dataset, "the validation wells' true masks": args.data / "worms/val.json"}
    for seed in args.seeds:
        found = sources[f"their predictions, seed {seed}"] = folder / f"found{seed}"
        predict(run_folder(args, "worms", "default", seed), args.data / "worms/val.json", found)
    for label, source in sources.items():
        aucs = [analyze(source, folder / "out", groups=groups, keep=keep)["auc"] for keep in ([], ["size"])]
        print(f"live against dead, {label}: AUC {aucs[0]:.3f}, and {aucs[1]:.3f} with size")
    scores, random = ShapeSpace.fit(dataset.outlines).transform(dataset.outlines), np.random.default_rng(0)
    draws = (random.integers(2, size=len(names))[dataset.image_index] for _ in range(TRIALS))
    p_values = [permutation_p(scores, Members.of(drawn, dataset.image_index)) for drawn in draws]
    print(f"groups drawn at random: {np.mean(np.less(p_values, 0.05)):.1%} of {TRIALS} have p under 0.05")


def run_analysis(args: Namespace) -> None:
    _invariance(args)
    with tempfile.TemporaryDirectory() as name:
        _worms(args, folder := Path(name))
        for source in ("worms", "dsb2018", "coco_shapes"):
            content = _repeated(read_json(args.data / source / "train.json"), ANALYSED)
            write_json(folder / "many.json", content)
            write_csv(
                folder / "groups.csv",
                [
                    ("file_name", "group"),
                    *((each["file_name"], each["id"] % 2) for each in content["images"]),
                ],
            )
            groups = ["--groups", folder / "groups.csv"] * (len(content["categories"]) == 1)
            seconds, _ = time_and_memory(
                "-m", "eigencontour_d2", "analyze", folder / "many.json", "-o", folder / "out", *groups
            )
            print(f"analyze on {ANALYSED:,} objects of {source}: {seconds:.1f} s", flush=True)
