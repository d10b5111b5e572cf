"""Generate scenes of overlapping shapes, then train on them, score and draw. It downloads nothing."""

import argparse
from itertools import count
from pathlib import Path

from eigencontour_d2.cli import train
from eigencontour_d2.cli.options import positive_float, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", help="default: a new folder in output/")
    parser.add_argument("--minutes", type=positive_float, default=3.0, help="of training (default: 3)")
    parser.add_argument("--config", default="demo", metavar="NAME")
    parser.add_argument(
        "--scenes", type=positive_int, default=1000, help="to train on; a tenth as many are scored"
    )


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.engine.runs import refuse_used_folder
    from eigencontour_d2.io.scenes import write_scenes

    unused = (path for number in count(1) if not (path := Path(f"output/demo-{number}")).exists())
    folder = Path(args.output or next(unused)).absolute()
    refuse_used_folder(folder / "run", resume=False)
    training = write_scenes(folder / "data", "train", args.scenes, seed=0)
    validation = write_scenes(folder / "data", "val", max(args.scenes // 10, 1), seed=1)
    parser = argparse.ArgumentParser()
    train.add_arguments(parser)
    options = {
        "val": validation,
        "output": folder / "run",
        "config": args.config,
        "minutes": args.minutes,
        "seed": 0,
    }
    train.run(parser.parse_args([str(training), *(f"--{name}={value}" for name, value in options.items())]))
