"""Each head, trained from random weights, must outline the objects of images that it has not seen."""

import json

import cv2
import numpy as np
import pytest

from eigencontour_d2 import train
from eigencontour_d2.io.images import write_image

SIDE = 96
TINY = {"MODEL.BACKBONE.BOTTOM_UP": "Darknet", "MODEL.DARKNET.VARIANT": "tiny"}


def write_rods(folder, name, count, seed):
    """Slanted ellipses. No one outline fits them all, so a box and the mean shape score badly."""
    random, images, annotations = np.random.default_rng(seed), [], []
    for number in range(count):
        image = random.integers(0, 50, (SIDE, SIDE, 3), np.uint8)
        for x in (25, 71):
            centre, angle = (
                (x, int(random.integers(25, 71))),
                int(random.choice([40, 140]) + random.integers(-10, 10)),
            )
            points = cv2.ellipse2Poly(centre, (22, 8), angle, 0, 360, 10)
            cv2.fillPoly(image, [points], (220, 220, 220))
            annotations.append(
                {"image_id": number, "category_id": 1, "segmentation": (points + 0.5).tolist()}
            )
        write_image(folder / f"{name}{number}.png", image)
        images.append({"id": number, "file_name": f"{name}{number}.png"})
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "rod"}]}
    (folder / f"{name}.json").write_text(json.dumps(content))
    return folder / f"{name}.json"


@pytest.mark.parametrize(
    ("config", "keys"),
    [
        ("paper_tiny", {}),
        ("eigen_rcnn", TINY | {"MODEL.CONTOURS.RAY_STEP.POSITIVES_PER_IMAGE": 4}),
        ("eigen_rcnn", TINY | {"MODEL.CONTOURS.RAY_STEP.ENABLED": False}),
    ],
    ids=["AnchorHead", "EigenContourMaskHead", "EigenContourMaskHead-regression"],
)
def test_the_head_learns(tmp_path, config, keys):
    files = write_rods(tmp_path, "train", 60, seed=0), write_rods(tmp_path, "val", 10, seed=1)
    sizes = {"INPUT.MIN_SIZE_TEST": SIDE, "INPUT.MIN_SIZE_TRAIN": (SIDE, SIDE), "INPUT.WINDOW": SIDE}
    steps = {"SOLVER.MAX_ITER": 800 if config == "paper_tiny" else 300, "MODEL.CONTOURS.MAP_SIDE": 0}
    scores = train(
        *files, output=tmp_path / "run", config=config, seed=0, overrides=sizes | steps | keys
    ).scores
    assert scores["AP50"] > 90 and scores["AP75"] > 50 and scores["AP_F"] > 80
