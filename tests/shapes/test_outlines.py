import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as mask_api
from references import bitmaps, random_polygon, seeds, square

from eigencontour_d2 import InputError, Outlines, polygons_to_rles
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.polygons import areas_and_perimeters, geometries, mask_polygons
from eigencontour_d2.shapes.rle import bitmap_to_rle, checked_runs, rles_to_bitmaps


def painted(outlines, height, width):
    return rles_to_bitmaps([outlines.rle(0, height, width)], height, width)[0]


@given(bitmaps)
def test_tracing_gives_the_bitmap_back(bitmap):
    assert np.array_equal(painted(Outlines.from_bitmaps([bitmap]), *bitmap.shape), bitmap)


@given(bitmaps, st.integers(1, 12), st.integers(1, 12))
def test_clipping_equals_cropping(bitmap, height, width):
    clipped = Outlines.from_bitmaps([bitmap]).clipped((width, height))
    expected = np.pad(bitmap, ((0, 12), (0, 12)))[:height, :width]
    assert np.array_equal(painted(clipped, height, width), expected)


@given(seeds)
def test_clipping_agrees_with_shapely(seed):
    points = np.reshape(random_polygon(seed), (-1, 2)) - 30
    clipped = Outlines.from_segmentations([points]).clipped((35, 45))
    expected = shapely.Polygon(points).intersection(shapely.box(0, 0, 35, 45))
    assert areas_and_perimeters(clipped)[0] == pytest.approx([expected.area, expected.length])


@given(bitmaps)
def test_measures_geometry_and_rle_keep_parts_and_holes(bitmap):
    masks = [bitmap, bitmap & False, ~bitmap]
    outlines = Outlines.from_bitmaps(masks)
    for mask, measures, shape in zip(
        masks, areas_and_perimeters(outlines), geometries(outlines), strict=True
    ):
        edges = sum(np.diff(np.pad(mask, 1), axis=axis).sum() for axis in (0, 1))
        assert measures.tolist() == [mask.sum(), edges] == [shape.area, shape.length] and shape.is_valid
    assert outlines.rles(*bitmap.shape) == list(map(bitmap_to_rle, masks))
    assert outlines[:1].rles(*bitmap.shape) == [bitmap_to_rle(bitmap)] and outlines[:0].rles(1, 1) == []
    assert areas_and_perimeters(outlines[:0]).shape == (0, 2) and geometries(outlines[:0]) == []


@given(bitmaps)
def test_rle_kernels_agree_with_pycocotools(bitmap):
    rle = bitmap_to_rle(bitmap)
    assert rle["counts"].encode() == mask_api.encode(np.asfortranarray(bitmap, np.uint8))["counts"]
    masks = MaskBatch.from_rles([rle])
    x0, y0, x1, y1 = masks.boxes[0]
    assert [x0, y0, x1 - x0, y1 - y0] == mask_api.toBbox(rle).tolist()
    assert masks.areas[0] == bitmap.sum() == checked_runs(rle)[1::2].sum()


@pytest.mark.parametrize(
    "spelling",
    [
        [square(1, 2, 3)],
        square(1, 2, 3),
        [[[1, 2], [4, 2], [4, 5], [1, 5]]],
        [[1, 2], [4, 2], [4, 5], [1, 5]],
        [list(map(str, square(1, 2, 3)))],
        [[0, 0, 9, 9], square(1, 2, 3), []],
        {"size": [6, 5], "counts": [8, 3, 3, 3, 3, 3, 7]},
    ],
)
def test_spellings_of_one_square(spelling):
    outlines = Outlines.from_segmentations([spelling])
    assert outlines.boxes().tolist() == [[1, 2, 4, 5]]
    assert painted(outlines, 6, 5).sum() == 9


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([[0, 0, 5, 0, 5]], "odd count"),
        ([[0, 0, 5, 0, np.nan, 5]], "NaN"),
        ([[0, 0, 5, 0, 1e12, 5]], "limit"),
        ([["a"] * 6], "neither"),
        ({"size": [4, 4], "counts": [3, 3]}, "do not add up"),
        ({"size": [4, 4], "counts": "é~"}, "do not add up"),
        ({"size": [10**6, 10**6], "counts": [10**12]}, "limits"),
        ({"counts": [1]}, "size"),
    ],
)
def test_bad_shapes_are_named(segmentation, cause):
    with pytest.raises(InputError, match=f"shape 1: .*{cause}"):
        Outlines.from_segmentations([[], segmentation])


def test_indexing():
    outlines = Outlines.from_segmentations([[square(0, 0, 1), square(5, 5, 1)], [], [square(2, 2, 2)]])
    boxes = outlines.boxes()
    for chosen in (slice(1, 3), slice(2, 1), slice(None, None, -1), [2, 0, 2], np.array([True, False, True])):
        assert np.array_equal(outlines[chosen].boxes(), boxes[chosen])
    assert np.array_equal(outlines[torch.tensor([2])].boxes(), outlines[-1].boxes())
    assert np.array_equal(Outlines.concatenate([outlines[:1], outlines[1:]]).boxes(), boxes)


def test_wild_polygons_rasterise_at_once():
    polygons = np.array([[[-1e30, -1e30], [1e30, -1e30], [1e30, 1e30], [-1e30, 1e30]], [[np.nan] * 2] * 4])
    assert mask_api.area(polygons_to_rles(polygons, 10, 20)).tolist() == [200, 0]


def test_a_masks_polygon_follows_its_largest_part():
    polygons = mask_polygons(Outlines.from_segmentations([[square(0, 0, 2), square(5, 5, 9)], []]))
    assert areas_and_perimeters(Outlines.from_polygons(polygons))[:, 0] == pytest.approx([81, 0])
