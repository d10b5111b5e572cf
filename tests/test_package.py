import json
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from drawn_classes import write_class_folders
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
TORCH_FREE = ("shapes", "metrics", "grouping", "io", "inference", "viz", "study", "cli")
# Runs a command as if the packages that its first argument lists were not installed.
WITHOUT = """
import sys
absent = sys.argv.pop(1).split()
class Absent:
    def find_spec(name, *_):
        if name in absent:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
from eigencontour_d2.cli import main
sys.exit(main())
"""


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


def test_importing_changes_no_default():
    script = (
        "from detectron2.config import get_cfg; before = get_cfg().dump(); from eigencontour_d2 import *; "
        "import eigencontour_d2.autoload; get_config(); print(get_cfg().dump() == before)"
    )
    assert python("-c", script) == "True\n"


@pytest.mark.parametrize(
    "first", ["config", "model_zoo", "data.catalog", "modeling.coder", "engine.settings", "api"]
)
def test_autoload_allows_any_order_of_imports(first):
    script = f"import eigencontour_d2.{first}, detectron2.config as c; print(c.get_cfg().MODEL.CONTOURS.RAYS)"
    assert (
        python("-c", script, env=os.environ | {"DETECTRON2_ENV_MODULE": "eigencontour_d2.autoload"})
        == "360\n"
    )


@pytest.mark.parametrize(
    ("absent", "words", "advice"),
    [
        ("detectron2", "train a.json -o run", "conda-forge detectron2"),
        ("detectron2 torch yaml", "train a.json -o run", "conda-forge detectron2"),
        ("detectron2 torch yaml", "export run -o a.onnx", "conda-forge detectron2"),
        ("detectron2 torch yaml", "predict run . -o found", "conda-forge detectron2"),
        ("detectron2 torch yaml", "demo", "conda-forge detectron2"),
        ("onnxruntime", "predict a.onnx . -o found", "pip install onnxruntime"),
    ],
)
def test_a_missing_package_is_explained(scenes, tmp_path, absent, words, advice):
    shutil.copy(scenes / "images/val_0001.jpg", tmp_path)
    command = [sys.executable, "-c", WITHOUT, absent, *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and advice in done.stderr and "Traceback" not in done.stderr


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


def installed_with(requirements, extra=""):
    """The names of all that pip installs for these requirements."""
    names = set()
    for requirement in map(Requirement, requirements or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            name = canonicalize_name(requirement.name)
            is_known = name != "opencv-python"  # conda's build has no metadata; it needs only NumPy
            names |= {name} | (installed_with(metadata.requires(name)) if is_known else set())
    return names


def test_the_plain_install_has_no_torch_and_runs_every_command_that_needs_none(
    installed, trained_run, scenes, tmp_path, cli
):
    (wheel,) = metadata.distributions(path=[installed["PYTHONPATH"]])
    present = installed_with(wheel.requires, "onnx")
    assert present.isdisjoint({"torch", "torchvision", "timm", "scikit-image"})
    assert not any(Requirement(each).name == "torch" for each in wheel.requires)  # pip must leave it alone
    owners = metadata.packages_distributions().items()
    absent = {module for module, names in owners if present.isdisjoint(map(canonicalize_name, names))}
    absent -= {"cv2", "eigencontour_d2", "mkl", "_distutils_hack"}
    assert {"torch", "detectron2", "timm", "rasterio"} <= absent
    shutil.copytree(scenes, tmp_path, dirs_exist_ok=True)
    write_class_folders(tmp_path / "photos")
    cli("export", trained_run, "-o", tmp_path / "a.onnx")
    for words in (
        "check val.json --images images -o worst.png",
        "convert val.json -o yolo --to yolo",
        "convert yolo -o geojson --to geojson",
        "fit train.json -o basis.npz",
        "encode val.json --basis basis.npz -o codes.npz",
        "decode codes.npz -o shapes.json",
        "compare val.json val.json -o compared --dims 6",
        "cluster val.json -o clusters -k 3",
        "figures val.json -o figures",
        "predict a.onnx val.json -o found --overlays --polygons --csv",
        "evaluate val.json found/results.json --report report.html",
        "analyze found -o analysed",
        "grouping learn photos -o classifier.npz",
        "grouping classify classifier.npz photos/ring/0.png --explain why",
    ):
        python("-c", WITHOUT, " ".join(absent), *words.split(), cwd=tmp_path)
    assert json.loads((tmp_path / "found/results.json").read_text())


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
