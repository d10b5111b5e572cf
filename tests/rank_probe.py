"""What each process of the distributed test runs. Spawned processes must be able to import it."""

from pathlib import Path
from unittest import mock

import torch
from detectron2.utils import comm

from eigencontour_d2 import ContourTrainer
from eigencontour_d2.engine.models import parts_of
from eigencontour_d2.modeling import coder


def train_and_report(args):
    for cfg in args.configs:
        with mock.patch.object(coder, "fit_detector_code", wraps=coder.fit_detector_code) as fit:
            trainer = ContourTrainer(cfg)
            trainer.train()
        (own,) = parts_of(trainer.model, coder.ContourCoder)
        report = {"fits": fit.call_count, "bases": own.bases, **dict(trainer.model.named_parameters())}
        torch.save(report, Path(cfg.OUTPUT_DIR) / f"rank{comm.get_rank()}.pt")
