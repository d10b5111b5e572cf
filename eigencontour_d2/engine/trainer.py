"""Trains any detectron2 instance model on checked data, on a CPU or on GPUs."""

import sys
import warnings
import weakref
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog, build_detection_test_loader, build_detection_train_loader
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, default_writers, hooks
from detectron2.evaluation import (
    COCOEvaluator,
    COCOPanopticEvaluator,
    DatasetEvaluator,
    DatasetEvaluators,
    inference_on_dataset,
    print_csv_format,
)
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from eigencontour_d2.data.mapper import ContourMapper
from eigencontour_d2.engine.checkpoints import (
    Checkpoint,
    ContourCheckpointer,
    last_checkpoint,
    read_checkpoint,
)
from eigencontour_d2.engine.hardware import keep_freed_memory, mixed_precision
from eigencontour_d2.engine.hooks import Checkpoints, ProgressBar, Schedule
from eigencontour_d2.engine.models import model_categories, new_model, parts_of, thawed
from eigencontour_d2.engine.optimizer import build_adamw
from eigencontour_d2.engine.runs import refuse_used_folder, training_categories, training_config
from eigencontour_d2.errors import InputError
from eigencontour_d2.evaluation.contour_evaluator import ContourEvaluator
from eigencontour_d2.files import safe_name, write_text
from eigencontour_d2.modeling.class_list import ClassList
from eigencontour_d2.modeling.coder import ContourCoder
from eigencontour_d2.modeling.dense_head import DenseHead


class ContourTrainer(TrainerBase):
    """`ContourTrainer(cfg).train()` fills `cfg.OUTPUT_DIR` and returns the validation scores.

    As with `DefaultTrainer`, override a `build_*` method to change a part, and add hooks with
    `register_hooks`. Weights are loaded here, so that the mapper can take its basis from the model.
    """

    start_iter: int
    storage: EventStorage

    def __init__(self, cfg: CfgNode, resume: bool = False) -> None:
        super().__init__()
        refuse_used_folder(cfg.OUTPUT_DIR, resume)
        last = last_checkpoint(cfg.OUTPUT_DIR) if resume else None
        resumed = read_checkpoint(last) if last else None
        start = resumed or (read_checkpoint(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None)
        cfg = DefaultTrainer.auto_scale_workers(training_config(cfg, start, resumed), comm.get_world_size())
        self.cfg = cfg
        keep_freed_memory()
        self.model = self._prepared_model(start, bool(resumed))
        self.optimizer = self.build_optimizer(cfg, self.model)
        on_gpu = torch.device(cfg.MODEL.DEVICE).type == "cuda"
        self.scaler = torch.amp.GradScaler("cuda", enabled=cfg.SOLVER.AMP.ENABLED and on_gpu)
        self.checkpointer = ContourCheckpointer(self.model, cfg, trainer=weakref.proxy(self))
        self.schedule = Schedule(
            build_lr_scheduler(cfg, self.optimizer), cfg.SOLVER.MAX_ITER, cfg.SOLVER.MINUTES
        )
        self.batches = iter(self.build_train_loader(cfg, self.model))
        self.results: dict[str, Any] = {}
        if comm.is_main_process():
            write_text(Path(cfg.OUTPUT_DIR) / "config.yaml", cfg.dump())
        self.register_hooks(self.build_hooks())
        if resumed:
            if "scaler" not in resumed.content.get("trainer", {}):
                raise InputError(
                    f"{last} is from another trainer; give it as MODEL.WEIGHTS, with a new OUTPUT_DIR"
                )
            self.load_state_dict(resumed.content["trainer"])
        self.wrapped_model = self.model
        if comm.get_world_size() > 1:
            devices = [torch.cuda.current_device()] if on_gpu else None
            self.wrapped_model = DistributedDataParallel(self.model, devices, broadcast_buffers=False)

    def _prepared_model(self, checkpoint: Checkpoint | None, resumed: bool) -> nn.Module:
        cfg = self.cfg
        with_weights = thawed(cfg)
        # So that nothing is downloaded in vain. A run from random weights goes on with nothing frozen.
        if checkpoint and cfg.MODEL.TIMM.PRETRAINED:
            with_weights.MODEL.WEIGHTS = checkpoint.path
        model = new_model(with_weights)
        if checkpoint:
            ContourCheckpointer(model, cfg).load_weights(checkpoint, whole=resumed)
        coders = parts_of(model, ContourCoder)
        for coder in coders if resumed else []:
            coder.check_for_inference()  # refuses a changed shape code, which would otherwise be fitted anew
        for part in [*coders, *parts_of(model, DenseHead)]:
            part.prepare()
        for classes in parts_of(model, ClassList):
            classes.store(training_categories(cfg))
        return model.train()

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return (build_adamw if cfg.SOLVER.ADAMW.ENABLED else build_optimizer)(cfg, model)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode, model: nn.Module) -> Any:
        code = next((coder.code for coder in parts_of(model, ContourCoder)), None)
        mapper = ContourMapper(cfg, code=code, class_names=[name for _, name in model_categories(model)])
        return build_detection_train_loader(cfg, mapper=mapper)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str, model: nn.Module) -> DatasetEvaluator:
        folder = Path(cfg.OUTPUT_DIR)
        if len(cfg.DATASETS.TEST) > 1:
            folder /= f"{cfg.DATASETS.TEST.index(dataset_name) + 1}-{safe_name(dataset_name)}"
        names = [name for _, name in model_categories(model)]
        evaluators = [ContourEvaluator(dataset_name, folder, class_names=names, max_dets=cfg.TEST.MAX_DETS)]
        if cfg.MODEL.KEYPOINT_ON:
            sigmas = cfg.TEST.KEYPOINT_OKS_SIGMAS
            evaluators.append(
                COCOEvaluator(dataset_name, ["keypoints"], output_dir=str(folder), kpt_oks_sigmas=sigmas)
            )
        if MetadataCatalog.get(dataset_name).get("evaluator_type") == "coco_panoptic_seg":
            evaluators.append(COCOPanopticEvaluator(dataset_name, str(folder)))
        return DatasetEvaluators(evaluators)

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module) -> dict[str, Any]:
        """Scores for DATASETS.TEST; under each one's name if there are several."""
        results = OrderedDict()
        for name in cfg.DATASETS.TEST:
            loader = build_detection_test_loader(cfg, name, mapper=ContourMapper(cfg, False))
            results[name] = inference_on_dataset(model, loader, cls.build_evaluator(cfg, name, model))
            print_csv_format(results[name])
        return results.popitem()[1] if len(results) == 1 else results

    def build_hooks(self) -> list[HookBase]:
        solver = self.cfg.SOLVER

        def evaluate() -> dict[str, Any]:
            self.results = self.test(self.cfg, self.model)
            return self.results

        built = [self.schedule]
        if comm.is_main_process():
            built += [
                ProgressBar(self.schedule),
                Checkpoints(solver.CHECKPOINT_PERIOD, solver.CHECKPOINTS_KEPT),
            ]
        built.append(hooks.EvalHook(self.cfg.TEST.EVAL_PERIOD, evaluate))
        if comm.is_main_process():
            steps = None if solver.MINUTES else solver.MAX_ITER
            built.append(hooks.PeriodicWriter(default_writers(self.cfg.OUTPUT_DIR, steps)))
        return built

    def run_step(self) -> None:
        batch = next(self.batches)
        with mixed_precision(self.cfg):
            losses = self.wrapped_model(batch)
        total = sum(losses.values())
        values = {name: loss.item() for name, loss in {**losses, "total_loss": total}.items()}
        if not total.isfinite():
            raise FloatingPointError("the loss is not finite")
        self.optimizer.zero_grad()
        self.scaler.scale(total).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.storage.put_scalars(**values)

    def train(self) -> dict[str, Any]:
        # `TrainerBase.train` fixes the number of steps at the start, and a clock does not.
        self.iter = self.start_iter
        self.max_iter = sys.maxsize if self.cfg.SOLVER.MINUTES else self.cfg.SOLVER.MAX_ITER
        if self.schedule.progress >= 1:
            self.max_iter = self.iter
        with EventStorage(self.iter) as self.storage, warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", r".*lr_scheduler\.step\(\)"
            )  # it is set before each step, on purpose
            self.before_train()
            try:
                while self.iter < self.max_iter:
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    self.iter += 1
            except FloatingPointError as error:
                last = last_checkpoint(self.cfg.OUTPUT_DIR)
                raise InputError(
                    f"training diverged at step {self.iter + 1}: {error}. Lower SOLVER.BASE_LR (now "
                    f"{self.cfg.SOLVER.BASE_LR})"
                    + (f" and --resume from the last good checkpoint, {last}" if last else "")
                ) from None
            self.after_train()
        return self.results

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.start_iter = self.iter + 1
        try:
            self.optimizer.load_state_dict(state["optimizer"])
        except ValueError:
            raise InputError(
                "the run was started with other trainable layers; resume it with its own config"
            ) from None
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
