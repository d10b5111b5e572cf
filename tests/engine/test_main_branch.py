"""What detectron2's main branch has and 0.6 lacks. Stand-ins make these tests mean the same on both."""

from argparse import Namespace

import pytest
import torch
import yaml
from detectron2.engine import HookBase
from detectron2.modeling import build_model

from eigencontour_d2 import ContourTrainer, InputError, get_config
from eigencontour_d2.engine import processes
from eigencontour_d2.engine.checkpoints import read_checkpoint
from eigencontour_d2.engine.hardware import torch_settings
from eigencontour_d2.engine.models import new_model
from eigencontour_d2.modeling.backbones.darknet import Darknet


def test_hooks_see_the_gradients_before_the_step(quick_config):
    class Watch(HookBase):
        def after_backward(self):
            seen.append(all(weight.grad is not None for weight in self.trainer.model.head.parameters()))

    seen, trainer = [], ContourTrainer(quick_config("quick_schedules/detector", "DATASETS.TEST", ()))
    trainer.register_hooks([Watch()])
    trainer.train()
    assert seen == [True] * 6


@pytest.mark.parametrize(
    ("constraints", "size"),
    [({}, (64, 96)), ({"size_divisibility": 128}, (128, 128)), ({"square_size": 160}, (160, 160))],
)
def test_the_detector_pads_as_its_backbone_asks(monkeypatch, constraints, size):
    monkeypatch.setattr(Darknet, "padding_constraints", constraints, raising=False)
    batch = build_model(get_config("demo", ["MODEL.ROI_HEADS.NUM_CLASSES", 1])).preprocess(
        [torch.ones(3, 50, 70)]
    )
    assert batch.tensor.shape[2:] == size and batch.image_sizes == [(50, 70)]


def test_weights_can_be_matched_by_the_ends_of_their_names(quick_config, tmp_path):
    weights = Darknet(variant="tiny").state_dict()
    torch.save(weights, tmp_path / "bare.pth")
    with pytest.raises(InputError, match="matches none"):
        ContourTrainer(quick_config("demo", "MODEL.WEIGHTS", str(tmp_path / "bare.pth")))
    path = f"{tmp_path}/bare.pth?matching_heuristics=True"
    loaded = ContourTrainer(quick_config("demo", "MODEL.WEIGHTS", path)).model.backbone.bottom_up.state_dict()
    torch.testing.assert_close(loaded, weights, check_device=False)
    assert read_checkpoint(path).path == str(tmp_path / "bare.pth")


def test_float32_precision_holds_for_the_job():
    def state():
        return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32

    before = state()
    for precision, expected in (("medium", ("medium", True)), ("highest", ("highest", False)), ("", before)):
        with torch_settings(get_config("demo", {"MODEL.DEVICE": "cuda", "FLOAT32_PRECISION": precision})):
            assert state() == expected
        assert state() == before


def test_a_config_that_main_wrote_opens(tmp_path):
    written = yaml.safe_load(get_config("eigen_rcnn").dump())
    written["DATALOADER"]["REPEAT_SQRT"] = True
    written["SOLVER"] |= {"BASE_LR_END": 0.0, "NUM_DECAYS": 3, "RESCALE_INTERVAL": False}
    written["MODEL"]["ROI_BOX_HEAD"] |= {"USE_FED_LOSS": False, "USE_SIGMOID_CE": False}
    written["MODEL"]["ROI_BOX_HEAD"] |= {"FED_LOSS_NUM_CLASSES": 50, "FED_LOSS_FREQ_WEIGHT_POWER": 0.5}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(written))
    cfg = get_config(tmp_path / "config.yaml")
    assert yaml.safe_load(cfg.dump()) == yaml.safe_load(get_config("eigen_rcnn").dump())
    if "USE_SIGMOID_CE" not in cfg.MODEL.ROI_BOX_HEAD:  # then a value that matters cannot be honoured
        written["MODEL"]["ROI_BOX_HEAD"]["USE_SIGMOID_CE"] = True
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(written))
        with pytest.raises(InputError, match="USE_SIGMOID_CE"):
            get_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("deforms", [False, True])
def test_deformable_convolutions_keep_contiguous_weights(deforms):
    keys = {"MODEL.BACKBONE.BOTTOM_UP": "build_resnet_backbone", "MODEL.ROI_HEADS.NUM_CLASSES": 1}
    keys["MODEL.RESNETS.OUT_FEATURES"] = ["res2", "res3", "res4", "res5"]
    keys["MODEL.RESNETS.DEFORM_ON_PER_STAGE"] = [False, deforms, False, False]
    model = new_model(get_config("default", keys), {})
    assert all(weight.is_contiguous() for weight in model.parameters()) == deforms
    assert (model.layout == torch.contiguous_format) == deforms


def test_cpu_processes_use_gloo_beside_a_gpu(monkeypatch):
    started = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(processes, "launch", lambda *_, **__: started.append("nccl"))
    monkeypatch.setattr(torch.multiprocessing, "spawn", lambda *_: started.append("gloo"))
    for device in ("cpu", "cuda"):
        processes.launch_processes(
            print, Namespace(num_gpus=2, num_machines=1, machine_rank=0, dist_url="x"), device
        )
    assert started == ["gloo", "nccl"]
