"""Trains any detectron2 instance model on checked data, on a CPU or on GPUs."""

import json
import logging
import shutil
import sys
import tempfile
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2 import evaluation
from detectron2.config import CfgNode
from detectron2.data import (
    DatasetFromList,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
)
from detectron2.engine import HookBase, TrainerBase, default_writers, hooks
from detectron2.solver import build_optimizer
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from eigencontour_d2.data.mapper import ContourMapper
from eigencontour_d2.data.patches import training_records
from eigencontour_d2.data.sampler import crowd_sampler
from eigencontour_d2.data.training_shapes import on_first_rank
from eigencontour_d2.engine.checkpoints import ContourCheckpointer, last_checkpoint
from eigencontour_d2.engine.hardware import mixed_precision
from eigencontour_d2.engine.hooks import Checkpoints, ProgressBar, Schedule
from eigencontour_d2.engine.models import new_model, parts_of, shape_code_of
from eigencontour_d2.engine.optimizer import build_adamw, build_scheduler
from eigencontour_d2.engine.predictor import ModelPredictor
from eigencontour_d2.engine.replay import with_replay
from eigencontour_d2.engine.runs import Run, new_run, resumed_run
from eigencontour_d2.engine.validation import Validation, learning_of
from eigencontour_d2.errors import InputError
from eigencontour_d2.evaluation.contour_evaluator import ContourEvaluator, first_review, own_evaluator
from eigencontour_d2.files import locked, safe_name, write_text
from eigencontour_d2.inference.predicting import predictions_on
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.io.own_files import REPORT
from eigencontour_d2.manifest import Manifest, flattened
from eigencontour_d2.modeling.class_list import ClassList
from eigencontour_d2.modeling.coder import ContourCoder
from eigencontour_d2.viz.run_report import largest_losses, write_report

logger = logging.getLogger(__name__)


def own_folder(cfg: CfgNode) -> AbstractContextManager:
    return locked(cfg.OUTPUT_DIR) if comm.is_main_process() else nullcontext()


def _predictor(cfg: CfgNode, model: nn.Module, class_names: Sequence[str]) -> ModelPredictor:
    categories = [Category(*entry) for entry in enumerate(class_names)]
    return ModelPredictor(model, Manifest.of(flattened(cfg), categories), min_score=0)


class ContourTrainer(TrainerBase):
    """`ContourTrainer(cfg).train()` fills `cfg.OUTPUT_DIR`, and returns the scores in detectron2's form.

    As with `DefaultTrainer`, override a `build_*` method to change a part, and add hooks with
    `register_hooks`. Weights are loaded here, so that the mapper can take its basis from the model.

    Args:
        cfg: with this plugin's keys. The trainer's own `cfg` is the final one.
        resume: go on from the last checkpoint in `cfg.OUTPUT_DIR`, with that run's data and settings.

    >>> data = {"DATASETS.TRAIN": ("train.json",), "DATASETS.TEST": ("val.json",), "OUTPUT_DIR": "trained"}
    >>> sorted(ContourTrainer(get_config("quick_schedules/detector", data)).train())
    ['bbox', 'segm']
    """

    start_iter: int
    storage: EventStorage

    def __init__(self, cfg: CfgNode, resume: bool = False) -> None:
        super().__init__()
        run = resumed_run(cfg) if resume else new_run(cfg)
        cfg = self.cfg = run.cfg
        self.manifest = run.manifest
        self.model = self.wrapped_model = self._prepared_model(run, resume)
        self.optimizer = self.build_optimizer(cfg, self.model)
        on_gpu = torch.device(cfg.MODEL.DEVICE).type == "cuda"
        self.scaler = torch.amp.GradScaler("cuda", enabled=cfg.SOLVER.AMP.ENABLED and on_gpu)
        notes = {"manifest": run.manifest.to_json(), "request": json.dumps(run.request)}
        self.checkpointer = ContourCheckpointer(self.model, cfg, notes, trainer=weakref.proxy(self))
        scheduler = build_scheduler(cfg, self.optimizer)
        self.schedule = Schedule(scheduler, cfg.SOLVER.MAX_ITER, cfg.SOLVER.MINUTES)
        self.batches = iter(self.build_train_loader(cfg, self.model))
        self.results: dict[str, Any] = {}
        self.evaluators: list[evaluation.DatasetEvaluator] = []
        self.validation = self._build_validation()
        if comm.is_main_process():
            with own_folder(cfg):
                write_text(Path(cfg.OUTPUT_DIR) / "config.yaml", cfg.dump())
        self.register_hooks(self.build_hooks())
        if run.start and resume:
            self.load_state_dict(run.start.content["trainer"])
        if comm.get_world_size() > 1:
            devices = [torch.cuda.current_device()] if on_gpu else None
            self.wrapped_model = DistributedDataParallel(self.model, devices, broadcast_buffers=False)

    @staticmethod
    def _prepared_model(run: Run, resume: bool) -> nn.Module:
        # With weights, nothing is downloaded in vain. A run from random ones goes on with nothing frozen.
        weights = {"MODEL.WEIGHTS": run.start.path} if run.start and run.cfg.MODEL.TIMM.PRETRAINED else {}
        model = new_model(run.cfg, weights)
        if run.start:
            ContourCheckpointer(model, run.cfg).load_weights(run.start, whole=resume)
        for coder in parts_of(model, ContourCoder):
            coder.prepare()
        for classes in parts_of(model, ClassList):
            classes.store(run.manifest.categories)
        return model.train()

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return (build_adamw if cfg.SOLVER.ADAMW.ENABLED else build_optimizer)(cfg, model)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode, model: nn.Module) -> Any:
        mapper = ContourMapper(
            cfg, code=shape_code_of(model), class_names=parts_of(model, ClassList)[0].names
        )
        folder = tempfile.mkdtemp()  # for the pixels of slides, as long as the model lasts
        weakref.finalize(model, shutil.rmtree, folder, ignore_errors=True)
        records = training_records(cfg, Path(folder))
        sampler = crowd_sampler(cfg, records)
        if records and not cfg.DATALOADER.NUM_WORKERS:  # detectron2 would pickle them, for workers' sake
            records = DatasetFromList(records, copy=False, serialize=False)
        loader = build_detection_train_loader(cfg, mapper=mapper, dataset=records, sampler=sampler)
        return with_replay(cfg, model, loader)

    @classmethod
    def build_evaluator(
        cls, cfg: CfgNode, dataset_name: str, model: nn.Module
    ) -> evaluation.DatasetEvaluator:
        folder = Path(cfg.OUTPUT_DIR)
        if len(cfg.DATASETS.TEST) > 1:
            folder /= f"{cfg.DATASETS.TEST.index(dataset_name) + 1}-{safe_name(dataset_name)}"
        names = parts_of(model, ClassList)[0].names
        evaluators = [ContourEvaluator(dataset_name, folder, class_names=names, max_dets=cfg.TEST.MAX_DETS)]
        if cfg.MODEL.KEYPOINT_ON:
            options = {"output_dir": str(folder), "kpt_oks_sigmas": cfg.TEST.KEYPOINT_OKS_SIGMAS}
            evaluators.append(evaluation.COCOEvaluator(dataset_name, ["keypoints"], **options))
        if MetadataCatalog.get(dataset_name).get("evaluator_type") == "coco_panoptic_seg":
            evaluators.append(evaluation.COCOPanopticEvaluator(dataset_name, str(folder)))
        return evaluation.DatasetEvaluators(evaluators) if len(evaluators) > 1 else evaluators[0]

    @classmethod
    def test(
        cls, cfg: CfgNode, model: nn.Module, evaluators: Sequence[evaluation.DatasetEvaluator] = ()
    ) -> dict[str, Any]:
        """Scores for DATASETS.TEST; under each one's name if there are several."""
        results = OrderedDict()
        evaluators = evaluators or [cls.build_evaluator(cfg, name, model) for name in cfg.DATASETS.TEST]
        for name, evaluator in zip(cfg.DATASETS.TEST, evaluators, strict=True):
            if isinstance(evaluator, ContourEvaluator):
                results[name] = cls._as_predicted(cfg, model, evaluator)
            else:
                loader = build_detection_test_loader(cfg, name, mapper=ContourMapper(cfg, False))
                results[name] = evaluation.inference_on_dataset(model, loader, evaluator)
            evaluation.print_csv_format(results[name])
        return results.popitem()[1] if len(results) == 1 else results

    @staticmethod
    def _as_predicted(cfg: CfgNode, model: nn.Module, evaluator: ContourEvaluator) -> dict[str, Any]:
        """The scores of what `predict` will give, tiles and all."""
        predictor = _predictor(cfg, model, evaluator.class_names)
        images = evaluator.dataset.images[comm.get_rank() :: comm.get_world_size()]
        evaluator.reset()
        with evaluation.inference_context(model):
            for image, found in zip(images, predictions_on(predictor, images), strict=True):
                evaluator.add(image.id, found)
        return evaluator.evaluate()

    def _build_validation(self) -> Validation | None:
        cfg = self.cfg
        if not (comm.is_main_process() and cfg.DATASETS.TEST and cfg.TEST.PROBES):
            return None
        evaluator = own_evaluator(self.build_evaluator(cfg, cfg.DATASETS.TEST[0], self.model))
        if evaluator is None:  # then the model need not find instances at all
            return None
        return Validation(
            self.schedule, evaluator.dataset, _predictor(cfg, self.model, evaluator.class_names)
        )

    def _evaluate(self) -> dict[str, Any]:
        self.evaluators = [
            self.build_evaluator(self.cfg, name, self.model) for name in self.cfg.DATASETS.TEST
        ]
        self.results = self.test(self.cfg, self.model, self.evaluators)
        return self.results

    def build_hooks(self) -> list[HookBase]:
        solver = self.cfg.SOLVER
        scoring = hooks.EvalHook(self.cfg.TEST.EVAL_PERIOD, self._evaluate)
        if not comm.is_main_process():
            return [self.schedule, scoring]
        saving = Checkpoints(solver.CHECKPOINT_PERIOD, solver.CHECKPOINTS_KEPT)
        writers = default_writers(self.cfg.OUTPUT_DIR, None if solver.MINUTES else solver.MAX_ITER)
        probing = [self.validation] if self.validation else []
        bar = ProgressBar(self.schedule)
        return [self.schedule, bar, *probing, saving, scoring, hooks.PeriodicWriter(writers)]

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
        for hook in self._hooks:
            if hasattr(hook, "after_backward"):  # every hook has it on detectron2's main branch
                hook.after_backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.storage.put_scalars(**values)

    def train(self) -> dict[str, Any]:
        # `TrainerBase.train` fixes the number of steps at the start, and a clock does not.
        self.iter = self.start_iter
        self.max_iter = sys.maxsize if self.cfg.SOLVER.MINUTES else self.cfg.SOLVER.MAX_ITER
        if self.schedule.progress >= 1:
            self.max_iter = self.iter
        with own_folder(self.cfg), EventStorage(self.iter) as self.storage, warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*lr_scheduler\.step\(\)")  # it comes first on purpose
            self.before_train()
            try:
                while self.iter < self.max_iter:
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    self.iter += 1
            except FloatingPointError as error:
                last = last_checkpoint(self.cfg.OUTPUT_DIR)
                advice = f"Lower SOLVER.BASE_LR (now {self.cfg.SOLVER.BASE_LR})"
                advice += f" and --resume from the last good checkpoint, {last}" if last else ""
                raise InputError(f"training diverged at step {self.iter + 1}: {error}. {advice}") from None
            except KeyboardInterrupt:
                self._save_on_leaving()
                raise
            self.after_train()
            self._conclude()
        return self.results

    def _save_on_leaving(self) -> None:
        self.iter -= 1  # the step that was cut short is taken again
        for hook in self._hooks:
            if isinstance(hook, Checkpoints) and self.iter >= self.start_iter and self.schedule.progress < 1:
                hook.save(f"model_{self.iter:07d}", is_passing=True)
                logger.warning(
                    "\nstep %d is saved in %s; go on with --resume", self.iter + 1, self.cfg.OUTPUT_DIR
                )

    def _conclude(self) -> None:
        """Settle the model's state and threshold on the first validation set, and report."""
        folder, review = Path(self.cfg.OUTPUT_DIR), first_review(self.evaluators)
        learning, validation = learning_of(folder, self.iter, self.schedule.elapsed), self.validation
        if better := on_first_rank(lambda: validation and review and validation.conclude(review, learning)):
            logger.info("an earlier state was clearly better than the last, so that is scored and kept")
            self.model.load_state_dict(better)
            self._evaluate()
            review = first_review(self.evaluators)
        if not comm.is_main_process():
            return
        if review:
            self.manifest = replace(self.manifest, threshold=review.threshold)
            self.checkpointer.notes["manifest"] = self.manifest.to_json()
            self.iter -= 1
            self.checkpointer.save("model_final", iteration=self.iter)
            self.iter += 1
            for sentence in largest_losses(review.lost_ap):
                logger.info("%s", sentence)
        write_report(folder / REPORT, review, learning, self.manifest.pixels)
        if learning.probes:
            logger.info("%s", learning.advice)

    def state_dict(self) -> dict[str, Any]:
        own = {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.start_iter = self.iter + 1
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
