import numpy as np
import pytest
import shapely
from bent_shapes import worm
from scipy.spatial.distance import pdist

from eigencontour_d2 import InputError, Outlines, ShapeSpace
from eigencontour_d2.files import load_archive, save_archive
from eigencontour_d2.shapes.alignment import points_of, spectra_of

RANDOM = np.random.default_rng(0)
WORMS = [worm(RANDOM, RANDOM.uniform(0, 4.5), 120, 7) for _ in range(80)]


def outlines_of(rings):
    return Outlines.from_segmentations([[ring.ravel()] for ring in rings])


def moved(ring, random, turn=True, scale=True, mirror=True):
    """Also walked the other way, from another vertex."""
    points = np.roll(ring @ (1, -1j if mirror else 1j), random.integers(len(ring)))[::-1]
    points = points * np.exp(1j * turn * random.uniform(0.5, 2.5)) * (random.uniform(1.3, 2) if scale else 1)
    return np.column_stack([points.real, points.imag]) + random.uniform(140, 150, 2)


def gaps(space, copies):
    """As shares of the median distance between shapes."""
    scores = space.transform(outlines_of(WORMS))
    return np.linalg.norm(space.transform(copies) - scores, axis=1) / np.median(pdist(scores))


def test_a_copy_has_the_same_scores_also_as_a_mask():
    random, space = np.random.default_rng(1), ShapeSpace.fit(outlines_of(WORMS))
    copies = outlines_of([moved(ring, random) for ring in WORMS])
    assert np.quantile(gaps(space, copies), 0.9) < 0.01
    assert np.median(gaps(space, Outlines.from_segmentations(copies.rles(300, 300)))) < 0.03


@pytest.mark.parametrize(("keep", "change"), [("size", "scale"), ("pose", "turn"), ("handedness", "mirror")])
def test_what_is_kept_counts_and_the_rest_does_not(keep, change):
    random, space = np.random.default_rng(1), ShapeSpace.fit(outlines_of(WORMS), keep=[keep])
    others = {"scale": True, "turn": True, "mirror": keep != "pose"} | {change: False}
    ignored, counted = (
        np.median(gaps(space, outlines_of([moved(ring, random, **changes) for ring in WORMS])))
        for changes in (others, others | {change: True})
    )
    assert ignored < 0.01 and counted > 0.1


def test_bent_shapes_are_held_and_the_first_mode_is_their_bend():
    bends = np.linspace(0.3, 4.5, 60)
    shapes = outlines_of(
        [worm(np.random.default_rng(index), bend, 120, 7) for index, bend in enumerate(bends)]
    )
    space = ShapeSpace.fit(shapes)
    scores = space.transform(shapes)
    assert abs(np.corrcoef(scores[:, 0], bends)[0, 1]) > 0.97
    assert scores.std(axis=0, ddof=1) == pytest.approx(space.spreads[:-1], abs=1e-6)
    rebuilt, true = (
        shapely.polygons(each)
        for each in (space.outlines(scores), points_of(space.aligned(spectra_of(shapes))))
    )
    assert (
        shapely.area(shapely.intersection(rebuilt, true)) / shapely.area(shapely.union(rebuilt, true))
    ).min() > 0.97
    smoothed = shapely.area(shapely.polygons(points_of(spectra_of(shapes))))
    assert smoothed == pytest.approx(shapely.area(list(map(shapely.Polygon, shapes.rings()))), rel=0.03)


def test_identical_shapes_and_too_few():
    square = np.array([[0.0, 0], [4, 0], [4, 4], [0, 4]])
    same = outlines_of([square] * 5)
    assert abs(ShapeSpace.fit(same).transform(same)).max() < 1e-9
    with pytest.raises(InputError, match="at least 3"):
        ShapeSpace.fit(same[:2])
    with pytest.raises(InputError, match="shape 1 is empty"):
        ShapeSpace.fit(Outlines.from_segmentations([[square.ravel()], []]))


def test_a_saved_space_opens_whole_or_not_at_all(tmp_path):
    shapes, path = outlines_of(WORMS), tmp_path / "space.npz"
    space = ShapeSpace.fit(shapes, 5, ["size"])
    space.save(path)
    assert (ShapeSpace.load(path).transform(shapes) == space.transform(shapes)).all()
    arrays = {
        name: each for name, each in load_archive(path, ["shape space"], 1).items() if name in vars(space)
    }
    for version, change, message in (
        (2, {}, "format version 2"),
        (1, {"mean": arrays["mean"][1:]}, "damaged"),
        (1, {"modes": np.array("text")}, "no usable"),
    ):
        save_archive(path, "shape space", version, arrays | change)
        with pytest.raises(InputError, match=message):
            ShapeSpace.load(path)
