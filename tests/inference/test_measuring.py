"""Objects' measurements: against scikit-image, and in the units and channels of their files."""

import csv

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from blobs import BlobPredictor, disc_labels, picture_of
from scipy import ndimage

from eigencontour_d2 import InputError, predict
from eigencontour_d2.inference import measuring
from eigencontour_d2.io.rasters import Raster
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.measures import measure_masks
from eigencontour_d2.shapes.rle import bitmap_to_rle

SHARED = ["area", "axis_major_length", "axis_minor_length", "eccentricity", "solidity", "feret_diameter_max"]
LABELS = disc_labels(0)
DISCS = picture_of(LABELS)


def random_masks(count, seed=0):
    """From single pixels and noise to smooth blobs, with holes and parts, and often at the border."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        field = ndimage.gaussian_filter(random.normal(size=random.integers(1, 40, 2)), random.uniform(0, 4))
        yield field >= np.quantile(field, random.uniform(0, 1))


def batch_of(masks):
    return MaskBatch.from_rles(list(map(bitmap_to_rle, masks)))


def table(path):
    with path.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 2)])
def test_they_agree_with_regionprops(spacing):
    regionprops = pytest.importorskip("skimage.measure").regionprops
    masks = list(random_masks(300))
    ours = measure_masks(batch_of(masks), spacing)
    for index, mask in enumerate(masks):
        (region,) = regionprops(mask.astype(np.uint8), spacing=spacing[::-1])
        own = {name: column[index] for name, column in ours.items()}
        names = SHARED + ["perimeter"] * (spacing == (1, 1))
        assert [own[name] for name in names] == pytest.approx([region[name] for name in names], abs=1e-5)
        assert (own["centroid_y"], own["centroid_x"]) == pytest.approx(region.centroid)
        if region.eccentricity > 0.01:
            assert np.sin(own["orientation"] - region.orientation) == pytest.approx(0, abs=1e-6)
        assert own["holes"] == ndimage.label(mask, np.ones((3, 3)))[1] - region.euler_number
        assert own["touches_border"] == (mask.sum() > mask[1:-1, 1:-1].sum())


def test_the_least_feret_diameter_is_the_narrowest_gap():
    masks = list(random_masks(40, seed=1))
    angles = np.linspace(0, np.pi, 5000)
    for mask, narrowest in zip(masks, measure_masks(batch_of(masks))["feret_diameter_min"], strict=True):
        edges = np.array([[0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]])
        hull = shapely.MultiPoint((np.argwhere(mask)[:, None] + edges).reshape(-1, 2)).convex_hull
        pixels = np.argwhere(shapely.intersects_xy(hull, *np.indices(mask.shape)))
        points = (pixels[:, None] + edges).reshape(-1, 2)
        assert narrowest == pytest.approx(
            np.ptp(points @ [np.cos(angles), np.sin(angles)], axis=0).min(), abs=0.02
        )


def test_a_stretched_rectangle_has_its_true_perimeter():
    masks = batch_of([np.pad(np.ones((11, 21)), 1)])
    assert measure_masks(masks, (2, 5))["perimeter"] == pytest.approx([2 * (20 * 2 + 10 * 5)])


def test_intensities_leave_out_what_is_missing_and_do_not_depend_on_blocks(monkeypatch):
    monkeypatch.setattr(measuring, "BLOCK", 50)
    monkeypatch.setattr(measuring, "BATCH_VALUES", 1000)
    pixels = np.random.default_rng(0).normal(100, 10, (*LABELS.shape, 2))
    pixels[::3, :, 0], pixels[:, ::4, 1] = np.nan, -9999
    raster, masks = Raster.of(pixels), [number == LABELS for number in range(1, 11)]
    raster.no_data = -9999
    expected = [np.nanmean(np.where(pixels == -9999, np.nan, pixels)[mask], axis=0) for mask in masks]
    assert measuring.mean_intensities(batch_of(masks), raster) == pytest.approx(np.array(expected))


def ome(**sizes):
    return {
        "ome": True,
        "metadata": {"axes": "YX", **{f"PhysicalSize{key}": value for key, value in sizes.items()}},
    }


def imagej(unit, dots):
    return {"imagej": True, "resolution": (dots, dots), "metadata": {"unit": unit}}


@pytest.mark.parametrize(
    ("options", "area"),
    [
        (ome(X=0.5, Y=0.25), 0.125),
        (ome(X=500, XUnit="nm", Y=0.002, YUnit="mm"), 1),
        (ome(), None),
        (ome(X=0, Y=0), None),
        (imagej("micron", 4), 1 / 16),
        (imagej("\\u00B5m", 2), 1 / 4),
        (imagej("inch", 2540), 100),
        (imagej("pixel", 1), None),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"description": "Aperio Image Library v12|AppMag = 20|MPP = 0.5", "metadata": None}, 1 / 4),
    ],
)
def test_units_come_from_the_file(tmp_path, options, area):
    tifffile.imwrite(tmp_path / "a.tif", DISCS, **options)
    found = BlobPredictor()(tmp_path / "a.tif")
    measures = found.measure()
    assert measures.get("area_um2") == (area and pytest.approx(measures["area"] * area))
    assert found.measure(pixel_size=3)["perimeter_um"] == pytest.approx(3 * measures["perimeter"])


@pytest.mark.parametrize(
    ("crs", "corner", "step", "area"),
    [
        ("EPSG:32633", (500_000, 6_000_000), 0.5, 0.25),
        ("EPSG:2263", (1_000_000, 200_000), 1, 0.3048**2),  # in feet
        ("EPSG:3857", (0, 8_399_738), 1, 0.2508),  # at 60 degrees north
        ("EPSG:4326", (10, 60), 1e-5, 0.558 * 1.114),
    ],
)
def test_a_map_gives_metres_on_the_ground(tmp_path, crs, corner, step, area):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": crs, "transform": rasterio.Affine(step, 0, corner[0], 0, -step, corner[1])}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 192, 192, 1, dtype="uint8", **place) as file:
        file.write(DISCS, 1)
    measures = BlobPredictor()(tmp_path / "a.tif").measure()
    assert measures["area_m2"] == pytest.approx(measures["area"] * area, rel=1e-3)


def test_tables_hold_images_of_any_units_and_channels_and_those_with_no_object(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros_like(DISCS))
    cv2.imwrite(str(tmp_path / "b.png"), DISCS)
    deep = np.stack([DISCS.astype(np.uint16) * 100] * 2) + np.uint16([[[0]], [[7]]])
    tifffile.imwrite(
        tmp_path / "c.tif", deep, imagej=True, resolution=(2, 2), metadata={"unit": "um", "axes": "CYX"}
    )
    predict(BlobPredictor(), tmp_path, tmp_path / "out", extras=["csv"])
    empty, plain, calibrated = table(tmp_path / "out/summary.csv")
    assert (empty["objects"], empty["total_area"], empty["mean_area"]) == ("0", "0.0", "")
    assert (plain["count_class 1"], plain["total_area_um2"]) == ("10", "")
    assert float(plain["total_area"]) == 4 * float(calibrated["total_area_um2"]) == (LABELS > 0).sum()
    first, *_, last = rows = table(tmp_path / "out/objects.csv")
    assert (len(rows), first["area_um2"], first["intensity_mean_2"]) == (20, "", "")
    found = BlobPredictor()(tmp_path / "c.tif")
    mask = found.label_image() == int(last["object"])
    assert float(last["intensity_mean_2"]) == pytest.approx(deep[1][mask].mean())
    for name, column in found.measure().items():
        assert (
            last[name] == column[-1]
            if name == "class"
            else float(last[name]) == pytest.approx(float(column[-1]))
        )


def test_an_array_gives_intensities_only_if_it_is_passed_again():
    found = BlobPredictor(side=96)(DISCS)
    assert "intensity_mean_1" not in found.measure() and found.measure(DISCS)["intensity_mean_1"].min() > 170
    assert found[:0].measure(DISCS)["area"].shape == (0,) and not found[:0].label_image().any()
    with pytest.raises(InputError, match="96 x 192, not 192 x 192"):
        found.measure(DISCS[:, :96])
    with pytest.raises(InputError, match="above 0"):
        found.measure(pixel_size=0)
