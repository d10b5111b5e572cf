import csv
import json

import numpy as np
import pytest
from shape_sets import blobs, coco_content, outlines_of, rectangle, write_coco

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.formats.coco import coco_from_content
from eigencontour_d2.shapes.code import transform
from eigencontour_d2.shapes.fitting import fit_code
from eigencontour_d2.study import clustering
from eigencontour_d2.study.clustering import cluster_shapes, k_means
from eigencontour_d2.study.protocols import Specimens

KINDS = coco_content(
    {
        "=wedge": [[[x, 10, x + 90, 10, x, 130]] for x in range(4)],
        "$box$": [[rectangle(x, 5, x + 60, 65)] for x in range(7)],
    }
)


def test_clustering_coefficients_is_clustering_contours():
    """What equation 7 is for."""
    shapes = outlines_of(blobs(200))
    code = fit_code(shapes, 16, "paper")
    coefficients = code.encode(shapes).coefficients
    small, large = k_means(coefficients, 9), k_means(transform(coefficients, code.bases, None), 9)
    np.testing.assert_array_equal(small.labels, large.labels)
    np.testing.assert_allclose(transform(small.centroids, code.bases, None), large.centroids, atol=1e-3)


def test_shapes_outside_the_fitted_sample_get_their_nearest_centroid(monkeypatch):
    monkeypatch.setattr(clustering, "MAX_FITTED", 50)
    points = np.random.default_rng(0).random((400, 3))
    clusters = k_means(points, 6)
    np.testing.assert_array_equal(
        clusters.labels, np.linalg.norm(points[:, None] - clusters.centroids, axis=2).argmin(1)
    )
    assert clusters.sizes.tolist() == sorted(clusters.sizes, reverse=True)


def test_more_centroids_match_better_until_each_shape_has_its_own():
    specimens = Specimens.of(coco_from_content(coco_content({"a": blobs(40)}), "set"))
    few, many, own = (cluster_shapes(specimens, 24, count).report["scores"] for count in (2, 20, 40))
    for name in ("eigencontours", "polarmask", "ese_seg", "fourier"):
        assert few[name]["f"] < many[name]["f"] < own[name]["f"]
    assert own["eigencontours"]["iou"] > 0.98


def test_the_command_finds_the_kinds_of_shape(cli, tmp_path):
    path = write_coco(tmp_path / "set.json", KINDS)
    status, output, error = cli("cluster", path, "-o", tmp_path, "--code", "default", "--json")
    report = json.loads(output)
    assert status == 0 and report["clusters"] == 2 and "only 2 distinct shapes" in error
    assert report["scores"]["eigencontours"]["f"] == 100
    rows = list(csv.reader((tmp_path / "clusters.csv").read_text().splitlines()))
    assert (rows[1], rows[-1]) == (["100", "'=wedge", "1"], ["110", "$box$", "0"])
    with np.load(tmp_path / "centroids.npz") as stored:
        assert stored["sizes"].tolist() == [7, 4]
        assert stored["radii"][0, 0] == pytest.approx(0.5, abs=1e-3)
    assert (tmp_path / "centroids.png").exists()


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [("compact", {}, "another code"), ("paper", {"seed": -1}, "seed"), ("paper", {"dim": 2}, "M must be")],
)
def test_bad_requests(code, options, message):
    with pytest.raises(InputError, match=message):
        cluster_shapes(Specimens.of(coco_from_content(KINDS, "set"), code=code), **options)
