import pytest
from blobs import coco_of, disc_labels

from eigencontour_d2 import read_dataset
from eigencontour_d2.io.formats.results import detections_from
from eigencontour_d2.manifest import USUAL_THRESHOLD
from eigencontour_d2.metrics.review import Review


@pytest.mark.parametrize(
    ("true", "false", "expected"), [(0.9, 0.7, 0.8), (0.3, 0.2, 0.25), (0.05, 0.5, USUAL_THRESHOLD)]
)
def test_it_lies_between_the_true_and_the_false(tmp_path, write, true, false, expected):
    content = coco_of(tmp_path, {"a.png": disc_labels(0, 16)})
    objects, strays = content["annotations"][:10], content["annotations"][10:]
    dataset = read_dataset(write(content | {"annotations": objects}))
    results = [entry | {"score": true} for entry in objects] + [entry | {"score": false} for entry in strays]
    assert Review(dataset, detections_from(results, dataset), None).threshold == pytest.approx(
        expected, abs=0.011
    )
