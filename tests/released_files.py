"""A program for `test_release`. `make` runs with a release's code, and `use` with that and with today's."""

import json
import sys
from pathlib import Path

import numpy as np
from detectron2.engine import DefaultPredictor, DefaultTrainer

from eigencontour_d2 import (
    ContourTrainer,
    GroupingClassifier,
    ShapeCode,
    contours,
    get_config,
    load_predictor,
    read_coco,
    read_image,
    register_coco,
)
from eigencontour_d2.cli import main

SHORT = "SOLVER.MAX_ITER 12 DATALOADER.NUM_WORKERS 0 MODEL.TIMM.PRETRAINED False SEED 0"
TINY = "MODEL.BACKBONE.BOTTOM_UP Darknet MODEL.DARKNET.VARIANT tiny"
LEARNING = "SOLVER.MAX_ITER 250 MODEL.CONTOURS.RAY_STEP.POSITIVES_PER_IMAGE 2"
RUNS = {"demo": LEARNING, "fast": "", "paper_tiny": "", "eigen_rcnn": TINY, "mask_rcnn": TINY}
MODELS = [*RUNS, "stock", "demo.onnx", "fast.onnx"]


def command(words):
    assert main(words.split()) == 0, words


def interrupted(words):
    run_step = ContourTrainer.run_step

    def stop_at_4(trainer):
        if trainer.iter == 4:
            raise KeyboardInterrupt
        run_step(trainer)

    ContourTrainer.run_step = stop_at_4
    assert main(words.split()) == 130
    ContourTrainer.run_step = run_step


def make():
    for code in ("default", "paper"):
        command(f"fit train.json -o {code}.npz --code {code} --dim 4 --per-category")
    command("encode val.json --basis default.npz -o codes.npz")
    command("grouping learn photos -o classifier.npz")
    for name, keys in RUNS.items():
        command(f"train train.json --val val.json -o {name} --config {name} {SHORT} {keys}")
    for name in ("demo", "fast"):
        command(f"export {name} -o {name}.onnx --min-score 0")
    periodic = f"{SHORT} SOLVER.CHECKPOINT_PERIOD 3"
    interrupted(f"train train.json --val-fraction 0.3 -o unfinished-split --config fast {periodic}")
    interrupted(f"train train.json --val val.json -o unfinished --config eigen_rcnn {TINY} {periodic}")

    register_coco("scenes", "train.json")
    cfg = get_config("demo", [*SHORT.split(), "DATASETS.TRAIN", ("scenes",), "OUTPUT_DIR", "stock"])
    trainer = DefaultTrainer(cfg)
    Path("stock/config.yaml").write_text(cfg.dump())
    trainer.train()


def use(output):
    results = {}
    image, (outlines, _) = read_image("images/val_0001.jpg"), read_coco("val.json").usable_shapes()
    for name in ("default", "paper", "codes"):
        code = ShapeCode.load(f"{name}.npz")
        results[name] = code.decode(*code.encode(outlines))
    command("decode codes.npz -o decoded.json")
    decoded = json.loads(Path("decoded.json").read_text())["annotations"]
    results["decoded"] = [[each["area"], *each["bbox"], *each["segmentation"][0]] for each in decoded]
    results["classified"] = GroupingClassifier.load("classifier.npz").scores(image)
    for name in MODELS:
        predictor = load_predictor(name, min_score=0)
        found = predictor(image)[:5]
        results[f"{name} names"] = np.array(predictor.class_names)[found.classes]
        results[f"{name} masks"] = [rle["counts"] for rle in found.rles()]
        for field in ("boxes", "scores", "polygons", "coefficients"):
            if getattr(found, field) is not None:
                results[f"{name} {field}"] = getattr(found, field)
    for name in ("demo", "eigen_rcnn"):
        cfg = get_config(f"{name}/config.yaml", ["MODEL.WEIGHTS", f"{name}/model_final.pth"])
        results[f"{name} by config"] = contours(DefaultPredictor(cfg)(image[..., ::-1])["instances"][:5])
    np.savez(output, **results)


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make()
    use(sys.argv[2])
