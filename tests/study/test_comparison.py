import csv
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_api
from shape_sets import blobs, coco_content, write_coco

from eigencontour_d2.io.formats.coco import coco_from_content, read_coco
from eigencontour_d2.metrics.boundary import boundary_f
from eigencontour_d2.shapes.descriptors import rival_code
from eigencontour_d2.shapes.fitting import fit_code
from eigencontour_d2.shapes.rle import polygons_to_rles
from eigencontour_d2.study.comparison import compare_descriptors

TRAIN = coco_content({"low": blobs(50, harmonics=[2, 3]), "high": blobs(35, harmonics=[7]), "rare": blobs(5)})
# Other ids, another order, and a class that training lacks.
VAL = coco_content(
    {"new": blobs(3, 1), "high": blobs(6, 2, [7]), "rare": blobs(3, 3), "low": blobs(3, 4, [2, 3])}
)


@pytest.mark.parametrize("code_name", ["paper", "default", "compact"])
def test_scores_are_those_of_encoding_and_decoding_each_shape(code_name):
    train, val = coco_from_content(TRAIN, "train"), coco_from_content(VAL, "val")
    report = compare_descriptors(train, val, [8, 5, 8], code=code_name, per_category=True).report
    assert report["dims"] == [5, 8]
    (fitted, classes), (shapes, names) = train.usable_shapes(), val.usable_shapes()
    truth = [val.rle(index) for index in range(len(val))]
    for position, dim in enumerate(report["dims"]):
        codes = {name: rival_code(name, dim, code_name) for name in ("polarmask", "ese_seg", "fourier")}
        codes["eigencontours"] = fit_code(fitted, dim, code_name)
        codes["eigencontours_per_category"] = fit_code(fitted, dim, code_name, classes=classes)
        for name, code in codes.items():
            which = code.basis_indices(names)
            masks = polygons_to_rles(code.decode(*code.encode(shapes, which), which), 200, 200)
            f, iou = (report["curves"][name][measure][position] for measure in ("f", "iou"))
            assert f == pytest.approx(100 * np.mean(list(map(boundary_f, masks, truth))), abs=0.05)
            assert iou == pytest.approx(
                np.diag(mask_api.iou(masks, truth, [0] * len(truth))).mean(), abs=1e-4
            )
    assert report["auc_f"]["fourier"] == pytest.approx(np.mean(report["curves"]["fourier"]["f"]))


def test_table_1_and_table_5_on_coco(real_data):
    train, val = (read_coco(real_data(f"coco_shapes/{name}.json")) for name in ("train", "val"))
    report = compare_descriptors(train, val, protocol="paper", per_category=True).report
    found = [report["auc_f"][name] for name in ("eigencontours", "polarmask", "ese_seg")]
    assert found == pytest.approx([76.92, 74.05, 70.21], abs=3)
    assert found == sorted(found, reverse=True)
    universal, own = (
        sum(report["curves"][name]["f"][:6]) for name in ("eigencontours", "eigencontours_per_category")
    )
    assert own > universal


@pytest.fixture
def files(tmp_path):
    return write_coco(tmp_path / "train.json", TRAIN), write_coco(tmp_path / "val.json", VAL)


def test_the_command_writes_tables_and_pictures(cli, files, tmp_path):
    folder = tmp_path / "out"
    status, output, _ = cli("compare", *files, "-o", folder, "--protocol", "paper", "--dims", 4, 9, "--json")
    report = json.loads(output)
    assert status == 0 and report == json.loads((folder / "scores.json").read_text())
    assert list(report["auc_f"]) == ["eigencontours", "polarmask", "ese_seg", "fourier"]
    curves, summary = (
        list(csv.DictReader((folder / name).read_text().splitlines())) for name in ("curves.csv", "auc_f.csv")
    )
    assert [float(row["f"]) for row in curves[2:4]] == report["curves"]["polarmask"]["f"]
    assert {row["descriptor"]: float(row["auc_f"]) for row in summary} == report["auc_f"]
    for name in ("curves.png", "descriptors.png"):
        assert np.array(Image.open(folder / name)).std() > 5


def test_one_shape_and_one_m_are_enough(cli, tmp_path):
    path = write_coco(tmp_path / "one.json", coco_content({"a": blobs(1)}))
    status, output, _ = cli(
        "compare", path, path, "-o", tmp_path, "--dims", 6, "--per-category", "--format", "pdf"
    )
    assert status == 0 and "  100.00" in output
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_mistakes_cost_no_file(cli, files, tmp_path):
    train, val = files[0], files[1].rename(tmp_path / "scores.json")
    for words, message in (
        (["-o", tmp_path], "also an input"),
        (["-o", train / "out"], "train.json is a file"),
        (["-o", tmp_path / "out", "--dims", 2], "M must be from 3"),
        (["-o", tmp_path / "out", "--dims", 361], "M must be from 3"),
    ):
        status, output, error = cli("compare", train, val, *words)
        assert (status, output) == (2, "") and message in error
    assert json.loads(val.read_text()) == VAL and not (tmp_path / "out").exists()
