import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine import HookBase

from eigencontour_d2 import (
    ContourTrainer,
    InputError,
    evaluate,
    get_config,
    load_predictor,
    read_image,
)
from eigencontour_d2.engine import jobs
from eigencontour_d2.engine.checkpoints import read_checkpoint


def renamed(scenes, write, split, rename):
    content = json.loads((scenes / f"{split}.json").read_text())
    content["categories"] = rename(content["categories"])
    ids = {category["id"] for category in content["categories"]}
    content["annotations"] = [entry for entry in content["annotations"] if entry["category_id"] in ids]
    return [
        "DATASETS.IMAGE_ROOT",
        str(scenes),
        {"train": "DATASETS.TRAIN", "val": "DATASETS.TEST"}[split],
        (str(write(content)),),
    ]


def two_new_classes(categories):
    return [{**category, "name": f"new {category['name']}"} for category in categories[:2]]


class Interrupt(HookBase):
    def before_step(self):
        if self.trainer.iter == 4:
            raise KeyboardInterrupt


def test_the_detector_learns_and_the_run_folder_is_complete(trained_run):
    scores = json.loads((trained_run / "scores.json").read_text())
    assert scores["AP50"] > 25 and scores["AP_F"] > 25 and len(scores["per_class"]) == 5
    assert {"config.yaml", "metrics.json", "log.txt", "results.json"} < {
        path.name for path in trained_run.iterdir()
    }
    assert len(list((trained_run / "overlays").glob("*.jpg"))) == 6
    assert "segm/AP_boundary" in json.loads((trained_run / "metrics.json").read_text().splitlines()[-1])
    assert torch.load(trained_run / "model_final.pth", weights_only=True)["format_version"] == 2


def test_eval_only_repeats_the_scores_and_leaves_the_run_alone(trained_run, quick_config):
    before = json.loads((trained_run / "scores.json").read_text())
    cfg = quick_config("demo", "MODEL.WEIGHTS", str(trained_run), "DATASETS.TRAIN", ())
    assert jobs.evaluate(cfg)["segm"]["AP"] == pytest.approx(before["AP"], abs=0.01)
    assert (Path(cfg.OUTPUT_DIR) / "evaluation/scores.json").exists()


def test_classes_are_matched_by_name(trained_run, quick_config, scenes, write):
    content = json.loads((scenes / "val.json").read_text())
    for entry, key in [(each, "id") for each in content["categories"]] + [
        (each, "category_id") for each in content["annotations"]
    ]:
        entry[key] = 9 - entry[key]
    data = ["DATASETS.TEST", (str(write(content)),), "DATASETS.IMAGE_ROOT", str(scenes)]
    scores = jobs.evaluate(quick_config("demo", "MODEL.WEIGHTS", str(trained_run), *data))
    assert scores["segm"]["AP"] == pytest.approx(
        json.loads((trained_run / "scores.json").read_text())["AP"], abs=0.01
    )


def test_evaluation_refuses_the_wrong_weights(trained_run, quick_config, scenes, write, tmp_path):
    torch.save({"model": {"other.weight": torch.zeros(1)}}, tmp_path / "other.pth")
    ours = ["MODEL.WEIGHTS", str(trained_run)]
    for name, overrides, message in (
        ("demo", [], "needs trained weights"),
        ("demo", ["MODEL.WEIGHTS", str(tmp_path / "other.pth")], "matches none"),
        ("demo", ["MODEL.WEIGHTS", str(tmp_path / "missing.pth")], "no such checkpoint"),
        ("paper_tiny", ours, "no fitting value"),
        ("demo", [*ours, "MODEL.CONTOURS.CODE", "paper"], "set MODEL.CONTOURS.CODE default"),
        ("demo", [*ours, *renamed(scenes, write, "val", two_new_classes)], "not trained on"),
    ):
        with pytest.raises(InputError, match=message):
            jobs.evaluate(quick_config(name, *overrides))


@pytest.mark.parametrize("name", ["quick_schedules/detector", "quick_schedules/rcnn"])
def test_resume_restores_optimizer_schedule_and_basis(quick_config, monkeypatch, name):
    trainer = ContourTrainer(quick_config(name))
    trainer.register_hooks([Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    with pytest.raises(InputError, match="--resume"):
        ContourTrainer(quick_config(name))
    saved = read_checkpoint(trainer.cfg.OUTPUT_DIR).content
    monkeypatch.delattr("eigencontour_d2.modeling.coder.fit_detector_code")  # it must not be fitted again
    resumed = ContourTrainer(quick_config(name), resume=True)
    assert resumed.start_iter == 4 and resumed.schedule.progress == 4 / 6
    torch.testing.assert_close(resumed.model.state_dict(), saved["model"], rtol=0, atol=0, check_device=False)
    states, old_states = resumed.optimizer.state_dict()["state"], saved["trainer"]["optimizer"]["state"]
    for kind in ("momentum", "exp_avg"):
        index = next(index for index, state in states.items() if kind in state)
        assert states[index][kind].any() and torch.equal(states[index][kind].cpu(), old_states[index][kind])
    assert "AP_F" in resumed.train()["segm"]
    assert resumed.storage.history("lr").values()[0] == pytest.approx(
        trainer.storage.history("lr").values()[4]
    )
    with pytest.raises(InputError, match="finished run"):
        ContourTrainer(quick_config(name))


@pytest.mark.parametrize(
    "keys",
    [
        ("PER_CATEGORY", True, "DIM", 4),
        ("DESCRIPTOR", "polarmask"),
        ("DESCRIPTOR", "ese_seg"),
        ("CODE", "compact"),
    ],
)
def test_other_codes_train_and_travel_in_the_checkpoint(quick_config, keys):
    overrides = [
        item
        for key, value in zip(keys[::2], keys[1::2], strict=True)
        for item in (f"MODEL.CONTOURS.{key}", value)
    ]
    trainer = ContourTrainer(quick_config("quick_schedules/detector", *overrides))
    assert "AP_F" in trainer.train()["segm"]
    code, loaded = (
        trainer.model.decoder.coder.code,
        load_predictor(trainer.cfg.OUTPUT_DIR).model.decoder.coder.code,
    )
    assert np.array_equal(code.bases, loaded.bases) and len(loaded.classes) == (
        5 if "PER_CATEGORY" in keys else 0
    )


def test_a_failed_save_leaves_the_last_checkpoint(quick_config, monkeypatch):
    trainer, save = ContourTrainer(quick_config()), torch.save

    def fill_the_disk(content, stream):
        if content["iteration"] == 2:
            return save(content, stream)
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        trainer.train()
    assert ContourTrainer(quick_config(), resume=True).start_iter == 3


@pytest.mark.parametrize("name", ["quick_schedules/detector", "quick_schedules/rcnn"])
def test_a_diverged_run_stops_with_advice_and_a_good_checkpoint(quick_config, name):
    class Poison(HookBase):
        def before_step(self):
            if self.trainer.iter == 4:
                next(self.trainer.model.parameters()).data.fill_(torch.nan)

    trainer = ContourTrainer(quick_config(name))
    trainer.register_hooks([Poison()])
    with pytest.raises(InputError, match=r"diverged.*SOLVER\.BASE_LR.*model_0000002"):
        trainer.train()
    assert all(
        value.isfinite().all() for value in read_checkpoint(trainer.cfg.OUTPUT_DIR).content["model"].values()
    )


def test_minutes_hold_the_whole_schedule(quick_config, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr("eigencontour_d2.engine.hooks.perf_counter", lambda: 3.0 * next(ticks))
    trainer = ContourTrainer(
        quick_config("demo", "SOLVER.MINUTES", 1, "DATASETS.TEST", (), "DATALOADER.NUM_WORKERS", 0)
    )
    trainer.train()
    rates = [rate for rate, _ in trainer.storage.history("lr").values()]
    assert len(rates) == 21 and rates[0] < 0.1 * max(rates)
    assert rates[-1] == pytest.approx(max(rates) * 0.05 / 0.7, rel=0.01)  # it starts a twentieth from the end
    assert (Path(trainer.cfg.OUTPUT_DIR) / "model_final.pth").exists()


def test_fine_tuning_on_new_classes(trained_run, quick_config, scenes, write):
    data = [
        *renamed(scenes, write, "train", two_new_classes),
        *renamed(scenes, write, "val", two_new_classes),
    ]
    trainer = ContourTrainer(
        quick_config("quick_schedules/detector", "MODEL.WEIGHTS", str(trained_run), *data)
    )
    old = read_checkpoint(trained_run).content["model"]
    assert torch.equal(trainer.model.head.regress.weight.cpu(), old["head.regress.weight"])
    assert trainer.model.decoder.coder.classes.names == ["new ellipse", "new triangle"]
    assert "AP-new ellipse" in trainer.train()["segm"]


def test_fine_tuning_refuses_weights_for_another_backbone(trained_run, quick_config):
    with pytest.raises(InputError, match="another backbone"):
        ContourTrainer(quick_config("fast", "MODEL.WEIGHTS", str(trained_run)))


def test_other_validation_classes_stop_training_before_it_starts(quick_config, scenes, write):
    with pytest.raises(InputError, match=r"not trained on: \['new ellipse'"):
        ContourTrainer(quick_config("demo", *renamed(scenes, write, "val", two_new_classes)))


def test_stock_mask_rcnn_gets_ap_f_and_a_whole_checkpoint(quick_config, scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    sets = ["DATASETS.TRAIN", (str(data / "train.json"),), "DATASETS.TEST", (str(data / "val.json"),)]
    cfg = quick_config(
        "mask_rcnn", *sets, "SOLVER.MAX_ITER", 2, "SOLVER.WARMUP_ITERS", 1, "DATALOADER.NUM_WORKERS", 0
    )
    reported = jobs.train(cfg)["segm"]["AP_F"]
    assert reported == evaluate(data / "val.json", Path(cfg.OUTPUT_DIR) / "results.json")["AP_F"]
    shutil.rmtree(data)
    predictor = load_predictor(shutil.move(Path(cfg.OUTPUT_DIR) / "model_final.pth", tmp_path / "moved.pth"))
    found = predictor(read_image(scenes / "images/val_0001.jpg"))
    assert predictor.class_names[0] == "ellipse" and len(found.rles()) == len(found.shapes) == len(found) > 0


def test_no_config_runs_code(tmp_path):
    (tmp_path / "a.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']")
    with pytest.raises(InputError, match=r"a\.yaml"):
        get_config(tmp_path / "a.yaml")
    assert not (tmp_path / "ran").exists()


def test_check_and_train_name_shared_images(scenes, tmp_path, cli):
    content = json.loads((scenes / "val.json").read_text())
    shutil.copytree(scenes / "images", tmp_path / "images")
    shutil.copy(scenes / "images/train_0003.jpg", tmp_path / "images" / content["images"][0]["file_name"])
    words = [scenes / "train.json", "--val", scenes / "val.json", "--images", tmp_path / "images"]
    message = "1 of the 6 validation images are also in the training set"
    assert message in cli("check", *words)[1]
    errors = cli("train", *words, "-o", tmp_path / "run", "--config", "quick_schedules/detector")[2]
    assert message in errors and "train_0003.jpg" in errors
