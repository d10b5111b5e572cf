"""Compiling the kernels ahead of their first use, by using each on a few generated images."""

import io
import logging
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

from eigencontour_d2.cli.options import Commands, add_command

# In order: later ones read what earlier ones wrote. `@` stands for the folder.
COMMANDS = [
    "check @/data.json --images @/images",
    "convert @/data.json -o @/labels --to labels",
    "convert @/labels -o @/yolo --to yolo",
    "check @/yolo",
    "fit @/data.json -o @/basis.npz --dim 6 --code compact",
    "encode @/data.json --basis @/basis.npz -o @/codes.npz",
    "compare @/data.json @/data.json -o @/compared --dims 6",
    "evaluate @/data.json @/results.json --report @/report.html",
    "analyze @/data.json -o @/analysed",
    "grouping learn @/classes -o @/classifier.npz",
    "grouping classify @/classifier.npz @/images",
]
TRAINING = "train @/data.json -o @/run{0} --config demo MODEL.CONTOURS.MAP_SIDE {0} SOLVER.MAX_ITER 1"
ON_ONE_PROCESSOR = " MODEL.DEVICE cpu DATALOADER.NUM_WORKERS 0"
Parse = Callable[[Sequence[str]], Namespace]
logger = logging.getLogger(__name__)


def add_commands(commands: Commands, parse: Parse) -> None:
    def compile(args: Namespace) -> None:
        """Compile the kernels now, so that no command's first run has to. Run it once, after installing."""
        _use_everything(parse)
        logger.info("the kernels are compiled")

    add_command(commands, compile)


def _write_inputs(folder: Path) -> None:
    from eigencontour_d2.files import read_json, write_json
    from eigencontour_d2.io.scenes import write_scenes

    content = read_json(write_scenes(folder, "data", 6, seed=0, side=96))
    write_json(folder / "results.json", [entry | {"score": 0.9} for entry in content["annotations"][1:]])
    for index, image in enumerate(content["images"]):
        (home := folder / f"classes/{index % 2}").mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "images" / image["file_name"], home / f"{index}.jpg")


def _use_results() -> None:
    """An untrained model finds nothing, so the kernels that take its objects are given some here."""
    import numpy as np

    from eigencontour_d2.inference.predictions import Predictions
    from eigencontour_d2.metrics.boundary import boundary_f
    from eigencontour_d2.shapes.maps import outlines_of_maps
    from eigencontour_d2.shapes.simplifying import simplified

    boxes = np.array([[2, 2, 14, 14]], np.float32)
    shapes = outlines_of_maps(np.ones((1, 8, 8), np.float32), boxes, 16, 16)
    found = Predictions(16, 16, boxes, np.ones(1), np.zeros(1, int), shapes)
    found.measure(np.zeros((16, 16), np.uint8))
    found.label_image()
    simplified(shapes, 16, 16)
    boundary_f(shapes.rle(0, 16, 16), shapes.rle(0, 16, 16))


def _use_everything(parse: Parse) -> None:
    from tqdm import tqdm

    lines = COMMANDS + [
        TRAINING.format(side) + ON_ONE_PROCESSOR for side in (0, 16) if find_spec("detectron2")
    ]
    with ExitStack() as undo:
        folder = undo.enter_context(tempfile.TemporaryDirectory())
        undo.callback(logging.disable, logging.NOTSET)
        logging.disable(logging.WARNING)
        _write_inputs(Path(folder))
        for line in tqdm(lines, "compiling", disable=None):
            args = parse([word.replace("@", folder) for word in line.split()])
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                args.run(args)
        _use_results()
