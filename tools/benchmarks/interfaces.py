"""Every command and public function on generated data, each in a new process, so that start-up counts."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from eigencontour_d2.files import read_json
from eigencontour_d2.io.scenes import write_scenes

SIZES = {"small": (20, 192), "large": (1000, 384)}  # images, and their side
TRAIN_NET = Path(__file__).parents[1] / "train_net.py"
TEN_STEPS = "MODEL.TIMM.PRETRAINED False MODEL.YOLO.SCORE_THRESH_TEST 0.0 SOLVER.MAX_ITER 10"
# In order: later ones read what earlier ones wrote. A model that has learned next to nothing is enough.
COMMANDS = {
    "check": "check data.json --images images",
    "convert": "convert data.json -o converted --to yolo",
    "fit": "fit data.json -o basis.npz",
    "encode": "encode data.json --basis basis.npz -o codes.npz",
    "decode": "decode codes.npz -o shapes.json",
    "compare": "compare data.json data.json -o compared",
    "cluster": "cluster data.json -o clusters -k 20",
    "figures": "figures data.json -o figures",
    "train": f"train data.json -o run --config fast {TEN_STEPS} TEST.DETECTIONS_PER_IMAGE 10",
    "export": "export run -o model.onnx --min-score 0",
    "predict": "predict run data.json -o found --min-score 0",
    "predict, ONNX": "predict model.onnx data.json -o found --min-score 0",
    "predict, all outputs": "predict model.onnx images -o all --min-score 0 --overlays --polygons --csv",
    "evaluate": "evaluate data.json found/results.json",
    "evaluate --report": "evaluate data.json found/results.json --report report.html",
    "analyze": "analyze data.json -o analysed",
    "grouping learn": "grouping learn classes -o classifier.npz --shots 2",
    "grouping classify": "grouping classify classifier.npz images",
    "grouping evaluate": "grouping evaluate classes",
    "grouping show": "grouping show images/data_0001.jpg -o shown.png",
}
SHAPES = "shapes = e.read_coco('data.json').usable_shapes()[0]; code = e.ShapeCode.load('basis.npz')"
RLES = "rles = [entry['segmentation'] for entry in json.load(open('data.json'))['annotations']]"
FUNCTIONS = {
    "read_coco": "e.read_coco('data.json')",
    "read_image": "list(map(e.read_image, glob.glob('images/*')))",
    "Outlines": f"{RLES}; e.Outlines.from_segmentations(rles)",
    "fit_code": f"{SHAPES}; e.fit_code(shapes)",
    "encode to RLE": f"{SHAPES}; e.polygons_to_rles(code.decode(*code.encode(shapes)), 384, 384)",
    "boundary_f": f"{RLES}; list(map(e.boundary_f, rles, rles[1:]))",
    "evaluate": "e.evaluate('data.json', 'found/results.json')",
    "ShapeSpace": f"{SHAPES}; e.ShapeSpace.fit(shapes).transform(shapes)",
    "check_dataset": "e.check_dataset('data.json')",
    "GroupingClassifier": "e.GroupingClassifier.from_folder('classes')",
    "load_predictor": "e.load_predictor('run')(e.read_image('images/data_0001.jpg')).rles()",
    "get_config, register_coco": "e.get_config(); e.register_coco('data', 'data.json', 'images')",
}


def _jobs() -> dict[str, list[str]]:
    jobs = {label: ["-m", "eigencontour_d2", *words.split()] for label, words in COMMANDS.items()}
    evaluation = "--config-file run/config.yaml --eval-only MODEL.WEIGHTS run DATASETS.TEST ('data.json',)"
    jobs["train_net.py --eval-only"] = [str(TRAIN_NET), *evaluation.split()]
    for label, code in FUNCTIONS.items():
        jobs[f"Python: {label}"] = ["-c", f"import glob, json, eigencontour_d2 as e; {code}"]
    return jobs


def _write_inputs(folder: Path, images: int, side: int) -> None:
    content = read_json(write_scenes(folder, "data", images, seed=7, side=side))
    for index, image in enumerate(content["images"]):
        (folder / f"classes/{index % 5}").mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "images" / image["file_name"], folder / f"classes/{index % 5}/{index}.jpg")


def _seconds(words: list[str], folder: Path, **variables: str) -> float:
    if "train" in words:
        shutil.rmtree(folder / "run", ignore_errors=True)
    shutil.rmtree(folder / "converted", ignore_errors=True)
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{words} failed: {done.stderr}")
    return time.perf_counter() - start


def run_interfaces(args: Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for size, (images, side) in SIZES.items():
            _write_inputs(root / size, images, side)
        for index, (label, words) in enumerate(_jobs().items()):
            empty_cache = str(root / f"kernels{index}")
            first, small, large = (
                _seconds(words, root / size, NUMBA_CACHE_DIR=empty_cache) for size in ("small", *SIZES)
            )
            print(f"{label}: first run {first:.1f} s, small {small:.1f} s, large {large:.1f} s", flush=True)
