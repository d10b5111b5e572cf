"""Training on slides and on deep channel stacks, and being interrupted."""

import json
import os
import signal

import numpy as np
import pytest
import tifffile
from blobs import coco_of, disc_labels, picture_of
from detectron2.data import DatasetCatalog, DatasetMapper
from detectron2.engine import DefaultPredictor, HookBase

from eigencontour_d2 import (
    ContourTrainer,
    InputError,
    export,
    get_config,
    load_predictor,
    read_dataset,
    register_coco,
    train,
)
from eigencontour_d2.engine.checkpoints import last_checkpoint, read_checkpoint
from eigencontour_d2.engine.plan import Statistics, keeps_pixel_size


def deepened(labels, seed=0):
    return 13 * picture_of(labels, seed).astype(np.uint16) + 400


@pytest.mark.parametrize("grows", [False, True])
def test_the_data_says_whether_objects_keep_their_size(tmp_path, write, grows):
    sides = [96, 144, 192, 288] * 2
    images = {
        f"{index}.png": disc_labels(index, 4, side, side // 2, side // 8 if grows else 12)
        for index, side in enumerate(sides)
    }
    statistics = Statistics.of(read_dataset(write(coco_of(tmp_path, images))))
    assert keeps_pixel_size(get_config("default"), statistics) != grows
    assert not keeps_pixel_size(get_config("default", {"INPUT.MIN_SIZE_TEST": 320}), statistics)


def test_one_deep_slide_with_channels(tmp_path, write):
    labels = disc_labels(0, 500, side=1024, step=32, radius=7)
    content = coco_of(tmp_path, {"slide.png": labels})
    content["images"][0]["file_name"] = "slide.tif"

    def write_stack(name, wanted):
        stack = np.stack([deepened(wanted.T), deepened(wanted), deepened(wanted[::-1]), deepened(wanted.T)])
        tifffile.imwrite(tmp_path / name, stack, imagej=True, metadata={"axes": "CYX"})

    write_stack("slide.tif", labels)
    keys = {"SOLVER.MAX_ITER": 150, "INPUT.WINDOW": 96, "DATALOADER.NUM_WORKERS": 0}
    options = {"output": tmp_path / "run", "config": "demo", "seed": 0, "overrides": keys}
    with pytest.raises(InputError, match=r"4 channels.*--channels"):
        train(write(content), **options)
    predictor = train(write(content), channels=[2], **options)
    assert predictor.scores["AP50"] > 95 and predictor.manifest.magnification.fixed > 1

    write_stack("new.tif", small := disc_labels(1, 30, step=32, radius=7))
    for model in (predictor, load_predictor(export(tmp_path / "run", tmp_path / "model.onnx"))):
        assert model.threshold == predictor.manifest.threshold
        assert len(model(tmp_path / "new.tif").objects()) == 30
        assert len(model(deepened(0 * small)).objects()) == 0
    # detectron2's own predictor knows no fixed scale, but the model does.
    stock = DefaultPredictor(get_config("demo", {"MODEL.WEIGHTS": str(tmp_path / "run/model_final.pth")}))
    image = np.dstack([picture_of(small)] * 3)
    assert stock(image)["instances"].scores[:30].tolist() == pytest.approx(
        predictor(image).scores[:30], abs=0.05
    )


def test_detectron2s_own_mapper_sees_deep_images(tmp_path, write):
    content = coco_of(tmp_path, {"a.png": (labels := disc_labels(0))})
    content["images"][0]["file_name"] = "a.tif"
    tifffile.imwrite(tmp_path / "a.tif", deepened(labels))
    register_coco(str(tmp_path), write(content))
    mapper = DatasetMapper(False, augmentations=[], image_format="RGB")
    assert np.array_equal(mapper(DatasetCatalog.get(str(tmp_path))[0])["image"][0] > 128, labels > 0)


def test_detectron2s_own_mapper_sees_the_models_channels_and_levels(tmp_path, write):
    content = coco_of(tmp_path, {"a.png": (labels := disc_labels(0))})
    content["images"][0]["file_name"] = "a.tif"
    stack = np.stack([deepened(labels.T), deepened(labels), deepened(labels[::-1]), deepened(labels.T)])
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "CYX"})
    register_coco(str(tmp_path), write(content))
    keys = {"DATASETS.TEST": (str(tmp_path),), "INPUT.CHANNELS": (2,), "INPUT.LEVELS": (10, 100)}
    get_config("default", keys)
    mapper = DatasetMapper(False, augmentations=[], image_format="RGB")
    pixels = mapper(DatasetCatalog.get(str(tmp_path))[0])["image"][0].numpy()
    assert np.array_equal(pixels > 55, labels > 0) and pixels.max() < 120


class Stop(HookBase):
    def before_step(self):
        if self.trainer.iter == 3:
            self.checkpoints = [
                path.name for path in last_checkpoint(self.trainer.cfg.OUTPUT_DIR).parent.glob("*.pth")
            ]
        if self.trainer.iter == 5:
            os.kill(os.getpid(), signal.SIGINT)


def test_the_clock_and_ctrl_c_save_checkpoints(quick_config, monkeypatch, tmp_path):
    monkeypatch.setattr("eigencontour_d2.engine.hooks.SAVING_SECONDS", 0)
    monkeypatch.setattr("eigencontour_d2.engine.hooks.SAVING_SHARE", 1e9)
    cfg = quick_config("quick_schedules/detector", "SOLVER.MAX_ITER", 8, "SOLVER.CHECKPOINT_PERIOD", 0)
    trainer, stop = ContourTrainer(cfg), Stop()
    trainer.register_hooks([stop])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts without it
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert stop.checkpoints == ["model_0000002.pth"]
    assert read_checkpoint(tmp_path / "run").content["iteration"] == 4
    ContourTrainer(cfg, resume=True).train()
    assert read_checkpoint(tmp_path / "run").content["iteration"] == 7
    assert "AP" in json.loads((tmp_path / "run/scores.json").read_text())
