import numpy as np
import pytest
from PIL import Image
from shape_sets import blobs, coco_content, rectangle, write_coco

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.formats.coco import coco_from_content
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.study import pictures
from eigencontour_d2.study.protocols import Specimens
from eigencontour_d2.viz.sheets import Sheet, label


def test_the_command_draws_every_common_class_and_keeps_names_as_text(cli, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(pictures, "CLASSES_A_PAGE", 1)
    classes = {r"$\frac{$": blobs(31), "../猫\n": blobs(30, 1), "rare": blobs(2)}
    path = write_coco(tmp_path / "set.json", coco_content(classes))
    status, output, _ = cli("figures", path, "-o", tmp_path / "out", "--format", "svg", "--ids", 100, 162)
    names = ["ranks", "descriptors", "coefficients", "eigencontours", "eigencontours-2"]
    assert status == 0 and output.splitlines() == [str(tmp_path / "out" / f"{name}.svg") for name in names]
    ranks, _, _, first, second = ((tmp_path / "out" / f"{name}.svg").read_text("utf-8") for name in names)
    assert "<!-- rare -->" in ranks and r"<!-- $\frac{$ -->" in first and "../Mao" in second
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_examples_are_whole_and_well_held_shapes_of_each_class_in_turn():
    cut, posts = [rectangle(0, 0, 200, 150)], [rectangle(9, 9, 19, 180), rectangle(170, 9, 180, 180)]
    small, large = [rectangle(9, 9, 20, 20)], [rectangle(9, 9, 90, 90)]
    specimens = Specimens.of(
        coco_from_content(coco_content({"b": [small], "a": [posts, cut, small, large]}), "set")
    )
    assert pictures.examples(specimens).ids == [104, 100, 103, 102, 101]
    with pytest.raises(InputError, match="set: annotation 7 is not"):
        pictures.examples(specimens, ["7"])


def test_a_silhouette_is_upright_and_shows_its_hole(tmp_path):
    mask = np.ones((40, 40), bool)
    mask[4:16, 4:16] = False
    shape, sheet = Outlines.from_bitmaps([mask]), Sheet(1, 1)
    sheet.cell(0, 0, shape.vertices).silhouette(shape)
    sheet.save(tmp_path / "sheet.png")
    drawn = Image.open(tmp_path / "sheet.png").convert("L").point(lambda value: 255 * (value < 240))
    assert ((np.array(drawn.crop(drawn.getbbox()).resize((40, 40))) > 127) == mask).mean() > 0.98


def test_labels_are_one_short_line():
    assert label("a\nb\x1b") == "a b "
    assert label("x" * 99, 5) == "xxxx…"
