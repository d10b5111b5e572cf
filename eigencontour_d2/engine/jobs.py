"""Whole training and evaluation jobs, for `tools/train_net.py` and the API alike."""

import logging
import random
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from eigencontour_d2.data.catalog import get_dataset, note_reader, reading_of, register_paths, with_splits
from eigencontour_d2.engine.checkpoints import last_checkpoint, read_checkpoint
from eigencontour_d2.engine.hardware import torch_settings
from eigencontour_d2.engine.models import trained_model
from eigencontour_d2.engine.runs import checkpoint_to_resume, refuse_used_folder
from eigencontour_d2.engine.settings import Config
from eigencontour_d2.engine.trainer import ContourTrainer, own_folder
from eigencontour_d2.errors import InputError
from eigencontour_d2.evaluation.contour_evaluator import first_review, own_evaluator
from eigencontour_d2.io.formats.table import SCORED_SPLITS
from eigencontour_d2.io.own_files import REPORT
from eigencontour_d2.manifest import flattened, pixel_rule
from eigencontour_d2.viz.run_report import write_report

OWN_LOGGER = "eigencontour_d2"


@contextmanager
def logging_to(folder: Path, verbose: bool) -> Iterator[None]:
    """Everything goes to `log.txt`. The terminal gets the plugin's own messages, or if `verbose` all."""
    with ExitStack() as undo:
        file: logging.Handler = logging.NullHandler()
        if comm.is_main_process():
            folder.mkdir(parents=True, exist_ok=True)
            file = undo.enter_context(closing(logging.FileHandler(folder / "log.txt", encoding="utf-8")))
            file.setFormatter(logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s"))
        for logger in map(logging.getLogger, ("detectron2", "fvcore", OWN_LOGGER)):
            is_shown = (verbose or logger.name == OWN_LOGGER) and comm.is_main_process()
            terminal = [logging.StreamHandler()] if is_shown and not logger.hasHandlers() else []
            for handler in [file, *terminal]:
                logger.addHandler(handler)
                undo.callback(logger.removeHandler, handler)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO)
        yield


def train(cfg: CfgNode, resume: bool = False, verbose: bool = False) -> dict[str, Any]:
    (checkpoint_to_resume if resume else refuse_used_folder)(cfg.OUTPUT_DIR)  # before the log is touched
    with (
        own_folder(cfg),
        logging_to(Path(cfg.OUTPUT_DIR), verbose),
        torch.random.fork_rng([]),
        ExitStack() as undo,
    ):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())
        trainer = ContourTrainer(cfg, resume)
        with torch_settings(trainer.cfg):
            return _verified(cfg, trainer.train())


def evaluate(cfg: CfgNode, resume: bool = False) -> dict[str, Any]:
    """Outputs go to `OUTPUT_DIR/evaluation`, so that a run's own stay as they are."""
    weights = (last_checkpoint(cfg.OUTPUT_DIR) if resume else None) or cfg.MODEL.WEIGHTS
    if not weights:
        raise InputError("evaluation needs trained weights; set MODEL.WEIGHTS to a checkpoint or a run")
    if not cfg.DATASETS.TEST:
        raise InputError("there is nothing to evaluate on; set DATASETS.TEST")
    checkpoint, cfg = read_checkpoint(weights), Config.thawed(cfg)
    class_names = [name for _, name in checkpoint.categories]
    cfg.put({"DATASETS.TEST": with_splits(cfg.DATASETS.TEST, *SCORED_SPLITS)})
    register_paths(cfg.DATASETS.TEST, reading_of(cfg.DATASETS))
    for dataset in map(get_dataset, cfg.DATASETS.TEST):
        dataset.category_ids_of(class_names or dataset.class_names)
    cfg.follow(checkpoint.manifest(cfg) if class_names else None)
    # Stock weights know only their count of classes, which loading them checks.
    cfg.set_class_count(len(class_names or dataset.class_names), weights if class_names else dataset.source)
    note_reader(cfg)
    model = trained_model(cfg, checkpoint)
    cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR) / "evaluation")
    with own_folder(cfg), logging_to(Path(cfg.OUTPUT_DIR), verbose=True), torch_settings(cfg):
        evaluators = [ContourTrainer.build_evaluator(cfg, name, model) for name in cfg.DATASETS.TEST]
        for evaluator in map(own_evaluator, evaluators):
            if evaluator and "manifest" in checkpoint.content:
                evaluator.threshold = checkpoint.manifest().threshold
        results = ContourTrainer.test(cfg, model, evaluators)
        if review := first_review(evaluators):
            write_report(Path(cfg.OUTPUT_DIR) / REPORT, review, rule=pixel_rule(flattened(cfg)))
        return _verified(cfg, results)


def _verified(cfg: CfgNode, results: dict[str, Any]) -> dict[str, Any]:
    if comm.is_main_process():
        verify_results(cfg, results)
    return results
