import json
import os
from itertools import count
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from references import square

# Seeded, and with no deadline: a first call may compile a kernel.
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """One file trains the shared model first, and the others that need it come last, so no worker waits."""
    waiting = {item.path for item in items if "trained_run" in item.fixturenames}
    places = {"test_api.py": 0, "test_release.py": 1}  # the second has a long set-up of its own
    items.sort(key=lambda item: places.get(item.path.name, 3 if item.path in waiting else 2))


@pytest.fixture(scope="session")
def real_data():
    """Gives the path of a public data set under DETECTRON2_DATASETS, or skips the test."""

    def find(name):
        path = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")) / name
        if not path.exists():
            pytest.skip(f"{name} is not under DETECTRON2_DATASETS")
        return path

    return find


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its exit status, standard output and standard error."""
    from eigencontour_d2.cli import main

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def write(tmp_path):
    """Writes JSON content to a new file, and gives its path."""
    numbers = count()

    def write_json(content, encoding="utf-8"):
        path = tmp_path / f"file{next(numbers)}.json"
        path.write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
        return path

    return write_json


@pytest.fixture
def clean():
    """A faultless COCO file's content: two images with objects, and one without."""
    objects = [(1, 1, 5, 5, 10), (1, 2, 30, 10, 20), (2, 1, 20, 20, 15)]
    return {
        "info": {},
        "images": [{"id": id_, "file_name": f"{id_}.png", "width": 60, "height": 40} for id_ in (1, 2, 3)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dög 犬"}],
        "annotations": [
            {
                "id": id_,
                "image_id": image_id,
                "category_id": category_id,
                "segmentation": [square(x, y, side)],
                "bbox": [x, y, side, side],
                "area": side * side,
                "iscrowd": 0,
            }
            for id_, (image_id, category_id, x, y, side) in enumerate(objects, start=1)
        ],
    }


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder with `train.json`, `val.json` and `images/` of small generated scenes."""
    from eigencontour_d2.io.scenes import write_scenes

    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, "train", 60, seed=0, side=64)
    write_scenes(folder, "val", 6, seed=1, side=64)
    return folder


@pytest.fixture
def quick_config(scenes, tmp_path):
    """Gives a config that trains on `scenes` for a few steps, with no download."""
    from eigencontour_d2 import get_config

    def build(name="quick_schedules/detector", *overrides):
        data = ["DATASETS.TRAIN", (str(scenes / "train.json"),), "DATASETS.TEST", (str(scenes / "val.json"),)]
        small = ["SOLVER.IMS_PER_BATCH", 2, "MODEL.TIMM.PRETRAINED", False, "MODEL.WEIGHTS", "", "SEED", 0]
        return get_config(name, [*data, *small, "OUTPUT_DIR", str(tmp_path / "run"), *overrides])

    return build


@pytest.fixture(scope="session")
def trained_run(scenes, tmp_path_factory):
    """A run folder whose detector has learned enough to find most shapes in `scenes`."""
    from eigencontour_d2.cli import main

    base = tmp_path_factory.getbasetemp()
    run = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"  # the workers share it
    words = ["train", scenes / "train.json", "--val", scenes / "val.json", "-o", run, "--config", "demo"]
    settings = ["--seed", 0, "SOLVER.MAX_ITER", 700, "SOLVER.WARMUP_ITERS", 20, "DATALOADER.NUM_WORKERS", 0]
    with FileLock(run.with_suffix(".lock")):
        assert (run / "scores.json").exists() or main([str(word) for word in words + settings]) == 0
    return run
