"""What Python programs and the commands both call. Each call imports what it needs, and no more."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, locked, read_json, refuse_overwriting
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.listing import Reading
from eigencontour_d2.io.formats.table import SCORED_SPLITS, check_formats, load_dataset, with_split
from eigencontour_d2.io.own_files import REPORT, SCORES
from eigencontour_d2.manifest import USUAL_MIN_SCORE

if TYPE_CHECKING:
    from eigencontour_d2.inference.predictor import Predictor

logger = logging.getLogger(__name__)


def read_dataset(
    path: PathLike,
    images: PathLike | None = None,
    crowds_as_objects: bool = False,
    *,
    format: str | None = None,
    class_property: str | None = None,
) -> CocoDataset:
    """A checked data set. What can be repaired is, and anything else raises `InputError`.

    Args:
        path: a COCO file, a YOLO `data.yaml` or folder, a LabelMe folder, a folder of label images, or a
            GeoJSON file or folder. `#train`, `#val` or `#test` after it names one split.
        images: the folder of its images. If it is given, each image is found and read, and gets its `path`.
        crowds_as_objects: disregard `iscrowd`, which CVAT sets on every mask that was painted with a brush.
        format: settles what a folder holds: "coco", "yolo", "labelme", "labels", "semantic" or "geojson".
        class_property: the property of GeoJSON features that names their class.

    >>> dataset = read_dataset("val.json", images="images")
    >>> dataset.class_names[0], dataset.images[0].path.name, len(dataset.outlines) == len(dataset)
    ('ellipse', 'val_0001.jpg', True)
    """
    dataset = load_dataset(path, Reading(images, crowds_as_objects, format, class_property))
    if images is None:
        return dataset
    from eigencontour_d2.io.image_files import located

    return located(dataset)


def convert(
    data: PathLike,
    output: PathLike,
    to: str,
    *,
    images: PathLike | None = None,
    channels: Sequence[int] | None = None,
    crowds_as_objects: bool = False,
    format: str | None = None,
    class_property: str | None = None,
) -> dict[str, Any]:
    """Write labels in another format. A folder gets copies of the images too.

    Args:
        data: labels in any format that `read_dataset` takes.
        output: a file for "coco", and otherwise a new or empty folder.
        to: "coco", "yolo", "labelme", "labels", "geojson" or "imagej".
        images: the folder of the images. By default they are looked for beside the labels.
        channels: up to three of an instrument's channels, for the 8-bit images that YOLO and LabelMe need.
        crowds_as_objects, format, class_property: as in `read_dataset`.

    Returns:
        The counts of `images` and `objects`, and under `losses` those of what the format could not hold.

    >>> convert("val.json", "val-yolo", "yolo")["images"]
    6
    >>> read_dataset("val-yolo/data.yaml").class_names == read_dataset("val.json").class_names
    True
    """
    from eigencontour_d2.io import converting
    from eigencontour_d2.io.image_files import locate_images
    from eigencontour_d2.io.intensity import PixelRule, checked_channels

    check_formats([to])
    if to == "coco" and Path(output).suffix.lower() != ".json":
        raise InputError(f"{output}: a COCO file's name must end in .json")
    dataset = load_dataset(data, Reading(images, crowds_as_objects, format, class_property))
    locate_images(dataset, must_exist=images is not None)
    dataset.raise_problems()
    if to == "coco":
        losses = converting.write_coco(dataset, Path(output))
    else:
        losses = converting.write_folder(
            dataset, Path(output), to, PixelRule(checked_channels(channels or ()))
        )
    return {"images": len(dataset.images), "objects": int(dataset.usable.sum()), "losses": losses}


def train(
    data: PathLike | None = None,
    val: PathLike | None = None,
    *,
    images: PathLike | None = None,
    output: PathLike = "run",
    config: PathLike | dict[str, Any] | None = None,
    minutes: float | None = None,
    val_fraction: float | None = None,
    weights: PathLike | None = None,
    seed: int | None = None,
    resume: bool = False,
    channels: Sequence[int] | None = None,
    crowds_as_objects: bool = False,
    format: str | None = None,
    class_property: str | None = None,
    overrides: Mapping[str, Any] | Sequence[Any] = (),
) -> Predictor:
    """Train a model, score it and draw its predictions, all into a run folder.

    Args:
        data: labels in any format that `read_dataset` takes. A resumed run needs none.
        val: labels to score on. Without them it is the `val` split of `data`, or some images are held out.
        images: the folder of images. By default they are looked for beside the labels.
        output: the run folder. It must not hold a checkpoint, unless the run is resumed.
        config: a shipped name, such as "default", "accurate" or "fast", a .yaml file, or a config.
        minutes: the time to fit the whole schedule into. Without it, the config's steps are taken.
        val_fraction: the share of the images to hold out: by default a tenth, and 0 for none.
        weights: a checkpoint or a run folder to start from.
        seed: for the first weights and the order of the images.
        resume: go on from the last checkpoint in `output`, with that run's own data and settings.
        channels: up to three of an instrument's channels, counted from 1. The model remembers them.
        crowds_as_objects, format, class_property: as in `read_dataset`.
        overrides: config values by key, or as a list of keys and values in turn.

    Returns:
        The trained model. Its `scores` are those of the validation images, as `evaluate` gives them.

    >>> predictor = train("train.json", output="my-run", config="demo", overrides={"SOLVER.MAX_ITER": 3})
    >>> sorted(predictor.scores)[:2], predictor("photo.jpg").width
    (['AP', 'AP50'], 64)
    """
    from eigencontour_d2.engine import arguments, jobs
    from eigencontour_d2.model_zoo import get_config

    cfg = get_config(config or (None if resume else "default"), overrides)
    paths = {"OUTPUT_DIR": str(Path(output).absolute()), "MODEL.WEIGHTS": weights and str(weights)}
    arguments.set_arguments(cfg, {**paths, "SOLVER.MINUTES": minutes and float(minutes), "SEED": seed})
    reading = {
        "INPUT.CHANNELS": channels and tuple(channels),
        "DATASETS.CROWDS_AS_OBJECTS": crowds_as_objects or None,
        "DATASETS.FORMAT": format,
        "DATASETS.CLASS_PROPERTY": class_property,
    }
    arguments.set_arguments(cfg, reading)
    with locked(output):
        arguments.set_data(cfg, data, val, images, val_fraction, resume)
        jobs.train(cfg, resume)
    logger.info("the model is in %s; open %s to see how it does", output, Path(output) / REPORT)
    return load_predictor(output)


def demo(output: PathLike | None, config: PathLike, minutes: float, scenes: int) -> Predictor:
    """Generate scenes and train on them, below `output` or in a new folder of `output/`."""
    from eigencontour_d2.engine.runs import refuse_used_folder
    from eigencontour_d2.io.scenes import ALL_SHAPES, write_scenes

    unused = (path for number in count(1) if not (path := Path(f"output/demo-{number}")).exists())
    folder = Path(output or next(unused))
    refuse_used_folder(folder / "run")
    data = write_scenes(folder / "data", "train", scenes, seed=0, shapes=ALL_SHAPES)
    val = write_scenes(folder / "data", "val", max(scenes // 10, 1), seed=1, shapes=ALL_SHAPES)
    return train(data, val, output=folder / "run", config=config, minutes=minutes, seed=0)


def load_predictor(
    path: PathLike,
    min_score: float = USUAL_MIN_SCORE,
    device: str | None = None,
    *,
    threshold: float | None = None,
    channels: Sequence[int] | None = None,
    tile: int | None = None,
    whole: bool = False,
) -> Predictor:
    """A trained model. It needs neither its training data nor a download.

    Args:
        path: a run folder, a checkpoint, or an .onnx file. The last needs neither torch nor detectron2.
        min_score: detections under it are left out.
        device: torch's, such as "cpu" or "cuda:1". By default it is a GPU, if there is one.
        threshold: the score from which a detection is an object, in place of the model's own.
        channels: up to three of an instrument's channels, counted from 1, in place of the model's own.
        tile: see every image at the trained magnification, in tiles of this side; 0 lets the model choose it.
        whole: scale every image to the network's size. With neither, an image of an unusual size is
            tried both ways.

    >>> objects = load_predictor("run")("photo.jpg").objects()
    >>> bool(objects.scores.min() >= objects.threshold)
    True
    """
    predictor = _predictor(path, min(min_score, 1 if threshold is None else threshold), device)
    return predictor.with_options(threshold, channels, tile, whole)


def _predictor(path: PathLike, min_score: float, device: str | None) -> Predictor:
    if Path(path).suffix.lower() == ".onnx":
        from eigencontour_d2.inference.onnx_predictor import OnnxPredictor

        return OnnxPredictor(path, min_score)
    from eigencontour_d2.engine.predictor import TorchPredictor
    from eigencontour_d2.model_zoo import get_config

    predictor = TorchPredictor(path, min_score, get_config(None, {"MODEL.DEVICE": device} if device else {}))
    if (scores := Path(path) / SCORES).is_file():
        predictor.scores = read_json(scores)
    return predictor


def predict(
    model: PathLike | Predictor,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    images: PathLike | None = None,
    extras: Collection[str] = (),
    to: Sequence[str] = (),
    pixel_size: float | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a model's results for many images into a folder, as `eigencontour predict` does.

    Args:
        model: a predictor, or what `load_predictor` takes.
        inputs: images, folders and videos, or one file of labels, for its images.
        output: the folder that gets `summary.csv`, `results.json` and `images.json`.
        images: the folder of that file's images.
        extras: any of "overlays", "polygons" and "csv".
        to: formats, as in `convert`. Each gets a folder, with the objects as labels to correct.
        pixel_size: in micrometres, for measurements. It overrules what the images' files say.
        options: those of `load_predictor`, for a model that is given by its path.

    Returns:
        The counts of `images`, of `objects` and of those `per_class`, the `threshold`, and under `failures` a
        message for each input that could not be read. The others are done. `losses` counts what each of the
        formats could not hold.

    >>> predict("run", "val.json", "found", extras=["csv"])["images"]
    6
    >>> evaluate("val.json", "found/results.json")["AP50"] > 25
    True
    """
    from eigencontour_d2.inference.predicting import predict_source
    from eigencontour_d2.io.pixel_sizes import PixelSize
    from eigencontour_d2.io.sources import open_source

    folder = Path(output)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if (folder / "last_checkpoint").exists():
        raise InputError(f"{folder} is a run folder, with results of its own; choose another output folder")
    if unknown := set(extras) - {"overlays", "polygons", "csv"}:
        raise InputError(f"there is no output {unknown.pop()!r}; choose from overlays, polygons and csv")
    check_formats(formats := [to] if isinstance(to, str) else list(dict.fromkeys(to)))
    for name in ("images.json", "results.json"):
        refuse_overwriting(folder / name, *paths)
    if callable(model) and options:
        raise InputError(f"give {', '.join(options)} to `load_predictor`, or give `predict` the model's path")
    size = None if pixel_size is None else PixelSize.given(pixel_size)
    source = open_source(paths, images)
    predictor = model if callable(model) else load_predictor(model, **options)
    return predict_source(predictor, source, folder, extras, formats, size)


def evaluate(
    ground_truth: PathLike | CocoDataset,
    results: PathLike | Predictor,
    max_dets: int | None = None,
    crowds_as_objects: bool = False,
    *,
    threshold: float | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    class_property: str | None = None,
) -> dict[str, Any]:
    """The APs, precision, recall, F1 and counts, and under `per_class` the same for each class.

    Args:
        ground_truth: labels in any format, or a data set from `read_dataset`. Of labels with splits, those
            are scored that a results file names images of, and otherwise the validation images.
        results: a COCO results file, or a predictor to run on the data set's images.
        max_dets: the detections that count, for each image and class. By default COCO's 100, or enough
            for the busiest image.
        threshold: the score from which a detection is an object. By default it is the model's, if that is
            known, and otherwise the best one for these images.
        report: an .html file to write, with curves, the kinds of error and the worst images.
        crowds_as_objects, images, format, class_property: as in `read_dataset`, for a path.

    >>> scores = evaluate("val.json", load_predictor("run"))
    >>> round(scores["AP"]) == round(evaluate("val.json", "run/results.json")["AP"])
    True
    """
    from eigencontour_d2.io.formats.found import recorded_threshold
    from eigencontour_d2.io.formats.results import detections_from, read_results, scored_dataset
    from eigencontour_d2.metrics.review import Review

    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: a report's name must end in .html")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"a threshold lies between 0 and 1, and {threshold} does not")
    reading = Reading(images, crowds_as_objects, format, class_property)
    if isinstance(ground_truth, CocoDataset):
        dataset = ground_truth
    elif callable(results):
        dataset = load_dataset(with_split(ground_truth, *SCORED_SPLITS), reading)
    else:
        dataset = scored_dataset(ground_truth, reading, results)
    if not dataset.usable.any():
        raise InputError(f"{dataset.source} has no objects to score against")
    own: float | None
    if callable(results):
        from eigencontour_d2.inference.predicting import coco_results

        detections, own = detections_from(coco_results(results, dataset), dataset), results.threshold
    else:
        detections, own = read_results(results, dataset), recorded_threshold(results)
    review = Review(dataset, detections, own if threshold is None else threshold, max_dets)
    if review.is_threshold_chosen:
        logger.info("the threshold is the best one for these images; --threshold gives your model's own")
    if report:
        from eigencontour_d2.viz.run_report import write_report

        write_report(report, review, rule=results.pixel_rule if callable(results) else None)
        logger.info("open %s to see the mistakes", report)
    return review.scores


def analyze(
    data: PathLike | CocoDataset,
    output: PathLike,
    *,
    groups: PathLike | None = None,
    classes: Sequence[str] = (),
    keep: Sequence[str] = (),
    modes: int | None = None,
    space: PathLike | None = None,
    clusters: int = 6,
    seed: int = 0,
    images: PathLike | None = None,
    crowds_as_objects: bool = False,
    format: str | None = None,
    class_property: str | None = None,
) -> dict[str, Any]:
    """Find the ways in which shapes vary, their clusters and the oddest, and test whether groups differ.

    Args:
        data: labels in any format, a folder from `predict`, or a data set from `read_dataset`.
        output: the folder that gets `report.html`, `shapes.csv` and `space.npz`.
        groups: a CSV file with `file_name` and `group`, and perhaps `sample`. Without it, they are the
            classes.
        classes: only these.
        keep: any of "size", "pose" and "handedness", which then count as shape.
        modes: how many to learn; by default 20.
        space: an earlier analysis's folder or `space.npz`, to apply in place of learning one.
        clusters: how many to divide the shapes into.
        seed: of the clusters, the permutations and the folds.
        images, crowds_as_objects, format, class_property: as in `read_dataset`, for a path.

    Returns:
        The counts of `shapes`, of `images` and of those `left_out`, each mode's share of the `variance`, the
        `groups`, and the `p_value` and `auc` of their difference. Those two are None if it cannot be tested.

    >>> result = analyze("train.json", "shapes")
    >>> result["p_value"] < 0.01, result["auc"] > 0.8
    (True, True)
    """
    from eigencontour_d2.io.formats.found import labels_or_found
    from eigencontour_d2.shapes.space import USUAL_MODES, ShapeSpace
    from eigencontour_d2.study import analysis_folder
    from eigencontour_d2.study.analysis import analysed

    if space and (keep or modes):
        raise InputError("a saved shape space has its own modes and alignment; leave out --keep and --modes")
    folder = Path(output)
    analysis_folder.refuse_other_files(folder, groups)
    if space and Path(space).is_dir():
        space = Path(space, analysis_folder.SPACE)
    chosen = ShapeSpace.load(space) if space else (modes or USUAL_MODES, keep)
    if not isinstance(data, CocoDataset):
        data = labels_or_found(data, Reading(images, crowds_as_objects, format, class_property))
    analysis = analysed(data, groups, classes, chosen, clusters, seed)
    for sentence in analysis_folder.write(analysis, folder):
        logger.info("%s", sentence)
    logger.info("open %s to see the shapes", folder / REPORT)
    return analysis.report


def export(model: PathLike, output: PathLike, min_score: float = USUAL_MIN_SCORE) -> Path:
    """Write a trained one-stage detector as one ONNX file, and return that file's path.

    Args:
        model: a run folder or a checkpoint.
        output: a name that ends in .onnx.
        min_score: lower it to keep scores under the usual 0.05 too.

    >>> load_predictor(export("run", "model.onnx")).class_names == load_predictor("run").class_names
    True
    """
    if Path(output).suffix.lower() != ".onnx":
        raise InputError(f"{output}: the output's name must end in .onnx")
    from eigencontour_d2.engine.export import export_onnx

    export_onnx(load_predictor(model, min_score, "cpu"), Path(output), model)
    return Path(output)
