"""Learning and scoring the contour-grouping classifier from a config."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data.samplers import InferenceSampler
from detectron2.evaluation import inference_on_dataset, print_csv_format
from detectron2.modeling import build_model
from detectron2.utils import comm
from torch.utils.data import DataLoader

from eigencontour_d2.data.class_folders import labelled_images, with_image
from eigencontour_d2.engine.checkpoints import FINAL, ContourCheckpointer, read_checkpoint
from eigencontour_d2.engine.jobs import logging_to
from eigencontour_d2.engine.runs import refuse_used_folder
from eigencontour_d2.errors import InputError
from eigencontour_d2.evaluation.classification import ClassificationEvaluator
from eigencontour_d2.files import write_json, write_text
from eigencontour_d2.grouping import GroupingClassifier
from eigencontour_d2.io.class_folders import draw_shots
from eigencontour_d2.modeling.grouping import classifier_from_state
from eigencontour_d2.parallel import core_count, thread_map

logger = logging.getLogger(__name__)

CLASSIFIER_FILE = "classifier.npz"  # what the `grouping` commands read, without torch


def run_grouping(cfg: CfgNode, *, eval_only: bool, resume: bool) -> dict[str, Any]:
    """Learn from DATASETS.TRAIN into OUTPUT_DIR, or load what was learned, and score DATASETS.TEST.

    Learning is one step, so `resume` scores a finished run again and learns an unfinished one anew.
    """
    folder = Path(cfg.OUTPUT_DIR)
    is_finished = resume and (folder / FINAL).is_file()
    is_new_run = not (eval_only or is_finished)
    weights = str(folder / FINAL) if is_finished else cfg.MODEL.WEIGHTS
    if eval_only and not weights:
        raise InputError("evaluation needs a learned classifier; set MODEL.WEIGHTS to a run or an .npz file")
    if eval_only and not cfg.DATASETS.TEST:
        raise InputError("there is nothing to evaluate on; set DATASETS.TEST")
    if is_new_run:
        refuse_used_folder(folder)
    tests = {name: labelled_images(name)[0] for name in cfg.DATASETS.TEST}
    model = build_model(cfg)
    model.classifier = classifier = _load(weights) if weights else _learn(cfg)
    evaluators = {name: ClassificationEvaluator(name, classifier.class_names) for name in tests}
    for name, records in tests.items():
        if all(classifier.was_learned_from(record["file_name"]) for record in records):
            raise InputError(
                f"the classifier learns from every image of {name}, so none is left to test; set "
                "MODEL.GROUPING.SHOTS lower, or DATASETS.TEST to other images or to ()"
            )

    comm.synchronize()  # every process has seen the folder unused
    scores_folder = folder if is_new_run else folder / "evaluation"
    with logging_to(scores_folder, verbose=True):
        if is_new_run and comm.is_main_process():
            write_text(folder / "config.yaml", cfg.dump())
            classifier.save(folder / CLASSIFIER_FILE)
            ContourCheckpointer(model, cfg).save(Path(FINAL).stem)
            logger.info("saved a classifier of %d classes in %s", len(classifier.class_names), folder)
        loaders = {name: _loader(cfg, records) for name, records in tests.items()}
        results = {name: inference_on_dataset(model, loaders[name], evaluators[name]) for name in tests}
        if results and comm.is_main_process():
            write_json(scores_folder / "scores.json", results, indent=1)
            for result in results.values():
                print_csv_format(result)
    # detectron2's trainer also drops the data set's name when there is only one.
    return next(iter(results.values())) if len(results) == 1 else results


def _learn(cfg: CfgNode) -> GroupingClassifier:
    if not cfg.DATASETS.TRAIN:
        raise InputError("there is nothing to learn from; set DATASETS.TRAIN to a folder of class folders")
    paths, labels = [], []
    for records, class_names in map(labelled_images, cfg.DATASETS.TRAIN):
        paths += [record["file_name"] for record in records]
        labels += [class_names[record["category_id"]] for record in records]
    drawn = np.flatnonzero(draw_shots(np.array(labels), cfg.MODEL.GROUPING.SHOTS or None, max(cfg.SEED, 0)))
    paths, labels = [paths[index] for index in drawn], [labels[index] for index in drawn]
    return GroupingClassifier.learn(paths, labels, cfg.MODEL.GROUPING.PRESET)


def _load(weights: str) -> GroupingClassifier:
    if weights.lower().endswith(".npz"):
        return GroupingClassifier.load(weights)
    checkpoint = read_checkpoint(weights)
    return classifier_from_state(checkpoint.content["model"], checkpoint.path)


def _loader(cfg: CfgNode, records: Any) -> DataLoader:
    """Threads and not worker processes read the images: nothing is copied, and an error stays one line."""

    def read(batch: list[Any]) -> list[Any]:
        return list(thread_map(partial(with_image, image_format=cfg.INPUT.FORMAT), batch))

    return DataLoader(records, 8 * core_count(), sampler=InferenceSampler(len(records)), collate_fn=read)
