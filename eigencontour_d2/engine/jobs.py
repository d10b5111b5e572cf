"""Whole training and evaluation jobs, for `tools/train_net.py` and `eigencontour train` alike."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import launch
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from eigencontour_d2.engine.checkpoints import last_checkpoint, read_checkpoint
from eigencontour_d2.engine.hardware import fold_batch_norms, keep_freed_memory
from eigencontour_d2.engine.models import trained_model
from eigencontour_d2.engine.runs import evaluation_config, refuse_used_folder
from eigencontour_d2.engine.trainer import ContourTrainer
from eigencontour_d2.errors import InputError, exit_status
from eigencontour_d2.parallel import core_count

LOGGERS = ("detectron2", "fvcore", "eigencontour_d2")


def start_logging(folder: Path, verbose: bool) -> None:
    """Everything goes to `log.txt`. The terminal gets the plugin's own messages, or if `verbose` all."""
    handlers: list[logging.Handler] = [logging.NullHandler()]
    if comm.is_main_process():
        folder.mkdir(parents=True, exist_ok=True)
        file, terminal = logging.FileHandler(folder / "log.txt", encoding="utf-8"), logging.StreamHandler()
        file.setFormatter(logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s"))
        if not verbose:
            terminal.addFilter(logging.Filter("eigencontour_d2"))
        handlers = [file, terminal]
    for logger in map(logging.getLogger, LOGGERS):
        logger.handlers, logger.propagate = list(handlers), False
        logger.setLevel(logging.INFO)


def train(cfg: CfgNode, resume: bool = False, verbose: bool = False) -> dict[str, Any]:
    refuse_used_folder(cfg.OUTPUT_DIR, resume)
    start_logging(Path(cfg.OUTPUT_DIR), verbose)
    seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    return _verified(cfg, ContourTrainer(cfg, resume).train())


def evaluate(cfg: CfgNode, resume: bool = False) -> dict[str, Any]:
    """Outputs go to `OUTPUT_DIR/evaluation`, so that a run's own stay as they are."""
    weights = (last_checkpoint(cfg.OUTPUT_DIR) if resume else None) or cfg.MODEL.WEIGHTS
    if not weights:
        raise InputError(
            "evaluation needs trained weights; set MODEL.WEIGHTS to a checkpoint or a run folder"
        )
    checkpoint = read_checkpoint(weights)
    cfg = evaluation_config(cfg, checkpoint)
    model = trained_model(cfg, checkpoint)
    keep_freed_memory()
    if hasattr(model, "backbone"):
        fold_batch_norms(model.get_submodule("backbone"), cfg.MODEL.DEVICE)
    cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR) / "evaluation")
    start_logging(Path(cfg.OUTPUT_DIR), verbose=True)
    return _verified(cfg, ContourTrainer.test(cfg, model))


def _verified(cfg: CfgNode, results: dict[str, Any]) -> dict[str, Any]:
    if comm.is_main_process():
        verify_results(cfg, results)
    return results


def launch_processes(main: Callable[[Namespace], Any], args: Namespace) -> None:
    """detectron2's `launch`. That needs GPUs, so without any, `--num-gpus` counts CPU processes."""
    if torch.cuda.is_available() or args.num_gpus * args.num_machines <= 1:
        launch(main, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, args=(args,))
        return
    if args.dist_url == "auto":
        raise InputError("without GPUs, give --dist-url an address such as tcp://127.0.0.1:29500")
    try:
        torch.multiprocessing.spawn(_cpu_process, (main, args), args.num_gpus)
    except torch.multiprocessing.ProcessExitedException as error:  # the process has said why
        sys.exit(error.exit_code)


def _cpu_process(local_rank: int, main: Callable[[Namespace], Any], args: Namespace) -> None:
    rank, count = args.machine_rank * args.num_gpus + local_rank, args.num_machines * args.num_gpus
    torch.set_num_threads(max(core_count() // args.num_gpus, 1))
    torch.distributed.init_process_group("gloo", args.dist_url, world_size=count, rank=rank)
    if status := exit_status(lambda: main(args)):
        sys.exit(status)
    comm.synchronize()
    torch.distributed.destroy_process_group()
