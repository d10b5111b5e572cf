"""Runs the code blocks of a page of the manual."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]
D2_TOOLS = Path(sysconfig.get_path("purelib"), "tools")


def blocks_of(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_blocks(text, folder, datasets, languages=("bash", "python")):
    """Each shell block runs by itself; the Python blocks run together, after them."""
    for name in ("configs", "tools"):
        if not (folder / name).exists():
            (folder / name).symlink_to(ROOT / name)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DETECTRON2_DATASETS": str(datasets),
        "D2_TOOLS": str(D2_TOOLS),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    commands = [["bash", "-ec", block] for block in blocks_of(text, "bash") if "bash" in languages]
    for command in [*commands, [sys.executable, "-c", "\n".join(blocks_of(text, "python"))]]:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout[-2000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def shortened(text):
    """With a second of training in place of minutes, and no download."""
    text = re.sub(r"(--minutes) 5(.*)", r"\1 0.02\2 MODEL.TIMM.PRETRAINED False", text.replace("\\\n", " "))
    return text.replace("minutes=5", 'minutes=0.02, overrides={"MODEL.TIMM.PRETRAINED": False}')
