"""Running a job in several processes."""

import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
from detectron2.engine import launch
from detectron2.utils import comm

from eigencontour_d2.errors import InputError, exit_status
from eigencontour_d2.parallel import core_count


def launch_processes(main: Callable[[Namespace], Any], args: Namespace, device: str) -> None:
    """detectron2's `launch`. That needs GPUs, so on a CPU `--num-gpus` counts processes, joined by gloo."""
    if torch.device(device).type != "cpu" or args.num_gpus * args.num_machines <= 1:
        launch(main, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, args=(args,))
        return
    if args.dist_url == "auto":
        raise InputError("without GPUs, give --dist-url an address such as tcp://127.0.0.1:29500")
    try:
        torch.multiprocessing.spawn(_cpu_process, (main, args), args.num_gpus)
    except torch.multiprocessing.ProcessExitedException as error:  # the process has said why
        sys.exit(error.exit_code)


def _cpu_process(local_rank: int, main: Callable[[Namespace], Any], args: Namespace) -> None:
    count = args.num_machines * args.num_gpus
    rank = args.machine_rank * args.num_gpus + local_rank
    torch.set_num_threads(max(core_count() // args.num_gpus, 1))
    torch.distributed.init_process_group("gloo", args.dist_url, world_size=count, rank=rank)
    if status := exit_status(lambda: main(args)):
        sys.exit(status)
    comm.synchronize()
    torch.distributed.destroy_process_group()
