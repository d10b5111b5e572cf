import numpy as np
import pytest
from shape_sets import coco_content, rectangle

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.formats.coco import coco_from_content
from eigencontour_d2.study.protocols import Specimens

BAR = [rectangle(10, 20, 110, 30)]
CORNER = [[0, 0, 30, 0, 30, 70, 100, 70, 100, 100, 0, 100]]
TWO_POSTS = [rectangle(0, 0, 10, 90), rectangle(80, 0, 90, 90)]
NOTCHED = [[0, 0, 100, 0, 100, 100, 12, 100, 12, 60, 8, 60, 8, 100, 0, 100]]


def dataset(**classes):
    return coco_from_content(coco_content(classes), "set.json")


def test_the_paper_protocol_stretches_centres_and_drops():
    specimens = Specimens.of(dataset(a=[BAR, TWO_POSTS, CORNER]), "paper")
    assert specimens.ids == [100, 102]
    boxes, centres, radii = specimens.profiles
    assert boxes.tolist() == [[0, 0, 256, 256]] * 2
    assert centres[0].tolist() == [128, 128]
    assert radii[0, [0, 45]] == pytest.approx([128, 128 * 2**0.5])
    inscribed = 0.3 * 256 * (2 - 2**0.5)  # touches two walls and the inner corner
    assert centres[1] == pytest.approx([inscribed, 256 - inscribed], abs=1.5)


def test_only_the_mask_protocol_charges_for_what_rays_cannot_hold():
    mask, paper = (Specimens.of(dataset(a=[NOTCHED]), protocol) for protocol in ("mask", "paper"))
    assert paper.scores(paper.polygons(paper.profiles.radii)).ravel().tolist() == [1, 1, 1, 1]
    assert mask.scores(mask.polygons(mask.profiles.radii))[3, 0] == pytest.approx(0.984, abs=0.005)


def test_the_paper_protocols_tolerance_is_three_pixels():
    diamond = Specimens.of(dataset(a=[[[50, 0, 100, 50, 50, 100, 0, 50]]]), "paper")
    near, far = (
        diamond.scores(diamond.polygons(diamond.profiles.radii * (1 - gap / 90.5)))[2, 0] for gap in (2.5, 5)
    )
    assert near > 0.95 and far < 0.05


def test_crowds_are_left_out_and_classes_can_be_chosen():
    content = coco_content({"a": [BAR], "b": [BAR] * 3, "c": [BAR]})
    content["annotations"][1]["iscrowd"] = 1
    specimens = Specimens.of(coco_from_content(content, "set.json"), classes=["a", "b"])
    assert specimens.names == ["a", "b", "b"]
    assert [(name, np.ravel(at).tolist()) for name, at in specimens.by_class().items()] == [
        ("b", [1, 2]),
        ("a", [0]),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "other"}, "no protocol"),
        ({"protocol": "paper", "code": "compact"}, "its own centre"),
        ({"protocol": "paper"}, "set.json: no shape is star-convex enough"),
        ({"classes": ["cat"]}, "set.json has no class 'cat'"),
        ({"classes": ["empty"]}, "set.json has no shapes of those classes"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        Specimens.of(dataset(a=[TWO_POSTS], empty=[]), **options)
