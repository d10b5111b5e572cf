"""Imports point one way, also those inside functions."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "eigencontour_d2"
# Each may import those before it.
TORCH_FREE = [
    "errors",
    "limits",
    "memory",
    "parallel",
    "files",
    "shapes",
    "io",
    "manifest",
    "metrics",
    "grouping",
    "viz",
    "study",
    "inference",
]
LAYERS = [
    *TORCH_FREE,
    "data",
    "modeling",
    "evaluation",
    "engine",
    "config",
    "model_zoo",
    "autoload",
    "api",
    "cli",
    "__main__",
]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, module
            members = {f"{node.module}.{alias.name}" for alias in node.names}
            names |= {member if member in MODULES else node.module for member in members}
    return names


def layer_of(module):
    return module.split(".")[1]


def test_each_layer_imports_only_those_below_it():
    inner = MODULES.keys() - {PACKAGE.name}
    upward = [
        (module, imported)
        for module in inner
        for imported in imports_of(module) & inner
        if LAYERS.index(layer_of(imported)) > LAYERS.index(layer_of(module))
    ]
    assert upward == [] and {layer_of(module) for module in inner} == set(LAYERS)
    # The public names would be a way round the order.
    assert {module for module in inner if PACKAGE.name in imports_of(module)} == {"eigencontour_d2.cli"}


def test_no_modules_import_each_other():
    graph = {module: imports_of(module) & MODULES.keys() for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_the_lower_layers_name_neither_torch_nor_detectron2():
    lower = [
        module for module in MODULES if "." in module and layer_of(module) in [*TORCH_FREE, "api", "cli"]
    ]
    libraries = {name.split(".")[0] for module in lower for name in imports_of(module)}
    assert libraries.isdisjoint({"torch", "torchvision", "detectron2", "timm", "fvcore"})


def test_networks_reach_data_through_one_hook_and_read_no_files():
    networks = [module for module in MODULES if module.startswith("eigencontour_d2.modeling")]
    imported = {name.removeprefix("eigencontour_d2.") for module in networks for name in imports_of(module)}
    assert {name for name in imported if name.startswith("data.")} == {"data.training_shapes", "data.mapper"}
    assert imported.isdisjoint({"files", "pathlib", "os", "io.formats.coco", "io.images"})
