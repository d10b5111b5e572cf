import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TORCH_FREE = ("shapes", "metrics", "grouping", "io", "inference", "viz", "study", "cli")


def python(*words, **options):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_the_lower_layers_need_neither_torch_nor_detectron2():
    files = (path for folder in TORCH_FREE for path in (ROOT / "eigencontour_d2" / folder).glob("*.py"))
    modules = ", ".join(".".join(path.relative_to(ROOT).with_suffix("").parts) for path in files)
    assert (
        python("-c", f"import sys, {modules}; print({{'torch', 'detectron2'}} & set(sys.modules))")
        == "set()\n"
    )


def test_onnx_prediction_needs_neither(trained_run, scenes, tmp_path, cli):
    cli("export", trained_run, "-o", tmp_path / "a.onnx")
    block = (
        "import sys; sys.modules.update(torch=None, detectron2=None); from eigencontour_d2.cli import main"
    )
    words = [
        "predict",
        tmp_path / "a.onnx",
        scenes / "val.json",
        "-o",
        tmp_path,
        "--overlays",
        "--polygons",
        "--csv",
    ]
    python("-c", f"{block}; sys.exit(main())", *words)
    assert json.loads((tmp_path / "results.json").read_text())


def test_importing_changes_no_default():
    script = (
        "from detectron2.config import get_cfg; before = get_cfg().dump(); from eigencontour_d2 import *; "
        "import eigencontour_d2.autoload; get_config(); print(get_cfg().dump() == before)"
    )
    assert python("-c", script) == "True\n"


@pytest.mark.parametrize("first", ["config", "model_zoo", "data.catalog", "modeling.coder"])
def test_autoload_allows_any_order_of_imports(first):
    script = f"import eigencontour_d2.{first}, detectron2.config as c; print(c.get_cfg().MODEL.CONTOURS.RAYS)"
    assert (
        python("-c", script, env=os.environ | {"DETECTRON2_ENV_MODULE": "eigencontour_d2.autoload"})
        == "360\n"
    )


def test_a_missing_detectron2_is_explained(tmp_path):
    script = """
import sys
class Absent:
    def find_spec(name, *_):
        if name == "detectron2":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
from eigencontour_d2.cli import main
sys.exit(main())
"""
    done = subprocess.run(
        [sys.executable, "-c", script, "train", "a.json", "-o", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 2 and "conda-forge detectron2" in done.stderr and "Traceback" not in done.stderr


def test_make_says_what_to_install():
    done = subprocess.run(
        [shutil.which("make"), "-Bn", "env", "CONDA="], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode and "install micromamba" in done.stderr and done.stderr.count("\n") == 1


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment for running the package from a wheel that was built from its source archive."""
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(
        ROOT,
        folder / "source",
        ignore=shutil.ignore_patterns(".*", "output", "datasets", "__pycache__", "*.egg-info"),
    )
    python("-m", "build", "--no-isolation", "--outdir", folder, source)
    python(
        "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", *folder.glob("*.whl")
    )
    shutil.rmtree(source)
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def test_the_main_job_runs_from_the_wheel(installed, tmp_path):
    def run(*words):
        return python(*words, cwd=tmp_path, env=installed)

    home = Path(installed["PYTHONPATH"]) / "eigencontour_d2"
    assert run("-c", "import eigencontour_d2; print(eigencontour_d2.__path__[0])").strip() == str(home)
    shipped, own = (
        {path.relative_to(root) for path in root.rglob("*.*") if path.suffix in (".yaml", ".py")}
        for root in (home / "configs", ROOT / "configs")
    )
    assert shipped == own
    run("-m", "eigencontour_d2", "demo", "-o", "demo", "--minutes", 0.02, "--scenes", 20)
    run("-m", "eigencontour_d2", "predict", "demo/run", "demo/data/val.json", "-o", "found")
    assert "AP_F" in json.loads(
        run("-m", "eigencontour_d2", "evaluate", "demo/data/val.json", "found/results.json", "--json")
    )
