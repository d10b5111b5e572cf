import csv
import json

import numpy as np
import pytest
import tifffile
from bent_shapes import wells
from blobs import BlobPredictor, disc_labels, picture_of
from references import square

from eigencontour_d2 import InputError, analyze, polygons_to_rles, predict
from eigencontour_d2.io.groups import read_groups
from eigencontour_d2.study.differences import Members, held_out_auc, permutation_p

BENDS = {f"{kind}{number}.png": bend for kind, bend in (("live", 2.5), ("dead", 0.3)) for number in range(6)}
HOSTILE = "=<img src=x>"


def table(path):
    with path.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def groups(tmp_path):
    rows = [f"{name},{HOSTILE if 'live' in name else 'dead'}" for name in BENDS]
    (tmp_path / "groups.csv").write_text("\n".join(["file_name,group", *rows]))
    return tmp_path / "groups.csv"


def test_wells_that_differ(tmp_path, write, groups, cli):
    content = wells(BENDS)
    stray = {"image_id": 1, "category_id": 1}
    cut = [stray | {"segmentation": [square(x, 50, 10)]} for x in (0, 149)]
    content["annotations"] += [*cut, stray | {"segmentation": [square(9, 9, 9)], "iscrowd": 1}]
    status, printed, said = cli(
        "analyze", write(content), "-o", tmp_path / "out", "--groups", groups, "--json"
    )
    report, rows = json.loads(printed), table(tmp_path / "out/shapes.csv")
    assert status == 0 and report["auc"] > 0.98 and "The groups differ" in said
    assert report["p_value"] == pytest.approx(2 / 924, abs=0.0015)  # the least that six and six can give
    assert report["left_out"] == {"cut_by_border": 2, "crowds_and_maskless": 1} and len(rows) == 48
    assert [rows[5][key] for key in ("annotation_id", "file_name", "object", "group")] == [
        "6",
        "live1.png",
        "2",
        f"'{HOSTILE}",
    ]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert HOSTILE not in page and "=&lt;img src=x&gt;" in page and "live1.png, object" in page

    few = content | {"annotations": content["annotations"][4:6]}
    assert analyze(write(few), tmp_path / "applied", space=tmp_path / "out")["auc"] is None
    assert [row["mode_1"] for row in table(tmp_path / "applied/shapes.csv")] == [
        row["mode_1"] for row in rows[4:6]
    ]


def test_the_odd_shape_is_found_and_one_image_a_group_is_not_tested(tmp_path, write):
    content = wells({"a.png": 1}, count=49)
    content["categories"].append({"id": 2, "name": "dirt"})
    content["annotations"][7] |= {"segmentation": [square(20, 20, 30)], "category_id": 2}
    report = analyze(write(content), tmp_path / "out", modes=4)
    assert (report["auc"], report["p_value"], list(report["groups"])) == (None, None, ["worm", "dirt"])
    assert max(table(tmp_path / "out/shapes.csv"), key=lambda row: float(row["oddness"]))["object"] == "8"


def null_scores(random, members):
    """Objects of a sample are alike, and groups are not."""
    return random.normal(size=(len(members.samples), 4)) + 2 * random.normal(size=(100, 4))[members.samples]


@pytest.mark.parametrize("is_within_samples", [False, True])
def test_groups_drawn_at_random_differ_one_time_in_twenty(monkeypatch, is_within_samples):
    monkeypatch.setattr("eigencontour_d2.study.differences.PERMUTATIONS", 199)
    random, p_values = np.random.default_rng(0), []
    for _ in range(400):
        samples = np.repeat(np.arange(16), random.integers(1, 30, 16))
        drawn = (
            random.random(len(samples)) < 0.2 if is_within_samples else random.permutation(16)[samples] < 6
        )
        members = Members.of(drawn, samples)
        p_values.append(permutation_p(null_scores(random, members), members))
    assert 0.02 <= np.mean(np.less_equal(p_values, 0.05)) <= 0.08


def test_the_auc_is_chance_where_only_the_samples_differ():
    random, samples = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    members = Members.of(samples % 2, samples)
    assert np.mean([held_out_auc(null_scores(random, members), members) for _ in range(6)]) == pytest.approx(
        0.5, abs=0.1
    )


@pytest.mark.parametrize(
    "content",
    [
        "\ufefffile_name,group\r\na.png,x\r\nb.png,ÿ\r\n,\r\n",
        "sep=;\nPlate 3\nGroup; File Name; dose\nx; C:\\plate\\a.png; 0,5\nÿ; b.png; 1\n\n",
        "file_name\tgroup\na\tx\nb\tÿ\nother\tz",
        '"","file_name","group"\n"1","a.png","x"\n"2","b.png","ÿ"\n"3","c.png",""',
    ],
)
def test_tables_of_groups_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "g.csv").write_bytes(content.encode())
    found = read_groups(tmp_path / "g.csv", ["plate/a.png", "b.png", "c.png"])
    assert [each and each.group for each in found] == ["x", "ÿ", None]


def test_frames_of_a_file_and_images_of_a_well_are_one_sample(tmp_path):
    (tmp_path / "g.csv").write_text(
        "file_name,group,sample\na.mp4,x,\nb.png,x,w\nc.png,x,w\nd.tif#0,x,\nd.tif#1,y,"
    )
    found = read_groups(tmp_path / "g.csv", ["a.mp4#0", "a.mp4#1", "b.png", "c.png", "d.tif#0", "d.tif#1"])
    samples = [each.sample for each in found]
    assert list(map(samples.index, samples)) == [0, 0, 2, 2, 4, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs one column"),
        ("name,group\na.png,x", "needs one column"),
        ("file_name,group\nz.png,x", "none of the images"),
        ("file_name,group\n1/a.png,x\n1/a.png,y", "in both 'x' and 'y'"),
        ("file_name,group\na.png,x", "fits both"),
        ("file_name,group\n1/a.png,dose 0,5", "more cells than columns"),
        ('file_name,group\n"1/a.png,x', "not a valid CSV"),
    ],
)
def test_a_doubtful_table_of_groups_is_refused(tmp_path, content, message):
    (tmp_path / "g.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_groups(tmp_path / "g.csv", ["1/a.png", "2/a.png"])


def test_predictions_keep_their_numbers_and_units_and_serve_other_commands(tmp_path, cli):
    for name, dots in (("fine", 2), ("coarse", 1)):
        image = picture_of(disc_labels(0))
        image[:3, :3] = 255  # a doubtful detection
        tifffile.imwrite(
            tmp_path / f"{name}.tif", image, imagej=True, resolution=(dots, dots), metadata={"unit": "um"}
        )
    found = tmp_path / "found"
    predict(BlobPredictor(width=24), tmp_path, found, extras=["csv"])
    assert analyze(found, tmp_path / "out", keep=["size"])["shapes"] == 20
    shapes, objects = table(tmp_path / "out/shapes.csv"), table(found / "objects.csv")
    assert [(row["file_name"], row["object"]) for row in shapes] == [
        (row["file_name"], row["object"]) for row in objects
    ]
    sizes, lengths = (
        [float(row[key]) for row in rows]
        for key, rows in (("mode_1", shapes), ("axis_major_length_um", objects))
    )
    assert abs(np.corrcoef(sizes, lengths)[0, 1]) > 0.999
    assert cli("fit", found, "--dim", 4, "-o", tmp_path / "basis.npz")[0] == 0
    assert (
        "encoded 20"
        in cli("encode", found, "--basis", tmp_path / "basis.npz", "-o", tmp_path / "codes.npz")[2]
    )
    assert (
        json.loads(cli("cluster", found / "results.json", "-o", tmp_path / "k", "-k", 2, "--json")[1])[
            "shapes"
        ]
        == 20
    )


def test_a_slides_objects_are_read_from_predicts_folder(tmp_path):
    size = {"width": 30_000, "height": 30_000}
    rings = np.array([np.reshape(square(x, x, 9), (4, 2)) for x in (5, 9_000, 20_000, 29_991)])
    entries = [
        {"image_id": 1, "category_id": 1, "score": 0.9, "segmentation": rle, "object": number}
        for number, rle in enumerate(polygons_to_rles(rings, **size), 1)
    ]
    opening = {"info": {}, "categories": [{"id": 1, "name": "a"}], "threshold": 0.4}
    (tmp_path / "images.json").write_text(
        json.dumps(opening | {"images": [{"id": 1, "file_name": "a", **size}]})
    )
    (tmp_path / "results.json").write_text(json.dumps(entries))
    report = analyze(tmp_path, tmp_path / "out")
    assert (report["shapes"], report["left_out"]["cut_by_border"]) == (3, 1)


def test_no_file_of_a_user_or_a_run_is_replaced(tmp_path, write, groups):
    data = write(wells(BENDS))
    for name, message in (
        ("report.html", "not from"),
        ("shapes.csv", "not from"),
        ("space.npz", "not a shape"),
        ("last_checkpoint", "run folder"),
    ):
        (tmp_path / name[:5]).mkdir()
        (tmp_path / name[:5] / name).write_text("mine")
        with pytest.raises(InputError, match=message):
            analyze(data, tmp_path / name[:5])
        assert [path.name for path in (tmp_path / name[:5]).iterdir()] == [name]
