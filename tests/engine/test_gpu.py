"""What only a GPU can show. The other tests also use one, where there is one."""

import pytest
import torch

from eigencontour_d2 import ContourTrainer, evaluate, export, load_predictor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
STEPS = ("SOLVER.MAX_ITER", 30, "SOLVER.WARMUP_ITERS", 5, "DATALOADER.NUM_WORKERS", 0)


def test_a_gpu_a_cpu_and_the_exported_file_agree(trained_run, scenes, tmp_path):
    on_gpu = load_predictor(trained_run)
    assert on_gpu.model.device.type == "cuda"
    expected = evaluate(scenes / "val.json", on_gpu)["AP"]
    for other in (
        load_predictor(trained_run, device="cpu"),
        load_predictor(export(trained_run, tmp_path / "a.onnx")),
    ):
        assert evaluate(scenes / "val.json", other)["AP"] == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("map_side", [0, 16])
@pytest.mark.parametrize("name", ["default", "eigen_rcnn"])
def test_mixed_precision_lowers_the_loss(quick_config, name, map_side):
    keys = ("SOLVER.AMP.ENABLED", True, "MODEL.CONTOURS.MAP_SIDE", map_side)
    trainer = ContourTrainer(quick_config(name, *STEPS, *keys))
    assert "AP" in trainer.train()["segm"]
    losses = [value for value, _ in trainer.storage.history("total_loss").values()]
    assert trainer.scaler.is_enabled() and sum(losses[-10:]) < sum(losses[:10])


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device(quick_config, first, second):
    ContourTrainer(quick_config("demo", *STEPS, "MODEL.DEVICE", first, "SOLVER.AMP.ENABLED", True)).train()
    later = quick_config("demo", "MODEL.DEVICE", second, "SOLVER.MAX_ITER", 33)
    resumed = ContourTrainer(later, resume=True)
    assert (resumed.start_iter, resumed.model.device.type) == (30, second)
    assert "AP" in resumed.train()["segm"]
