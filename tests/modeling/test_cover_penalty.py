"""A detection that surer ones cover loses some of its score."""

import numpy as np
import pytest
import shapely
import torch

from eigencontour_d2 import InputError, Outlines, get_config
from eigencontour_d2.modeling.decoder import ContourDecoder, Contours
from eigencontour_d2.shapes.maps import covered_cells
from eigencontour_d2.shapes.rays import ray_directions

BIG = (50, 50, 20)  # x, y and radius


def discs(rows, as_maps):
    rows = torch.tensor(rows).float()
    boxes = torch.cat([rows[:, :2] - rows[:, 2:], rows[:, :2] + rows[:, 2:]], dim=1)
    points = (0.5 + 0.5 * torch.tensor(ray_directions(360)).float()).expand(len(rows), -1, -1)
    found = Contours(boxes, points, torch.full((len(rows), 2), 0.5), torch.zeros(len(rows), 4), None)
    if not as_maps:
        return found
    maps = covered_cells(Outlines.from_polygons(points.numpy()), np.array([0, 0, 1, 1]), 48, 48)
    return found._replace(maps=torch.from_numpy(maps), map_frames=torch.tensor([[0.0, 0, 1, 1]] * len(rows)))


def selected(found, scores, classes, penalty=0.5):
    keys = {"MODEL.ROI_HEADS.NUM_CLASSES": 2, "MODEL.CONTOURS.COVER_PENALTY": penalty}
    decoder = ContourDecoder(get_config("demo", keys), None)
    kept, scores = decoder.select(found, torch.tensor(scores), torch.tensor(classes))
    return kept.tolist(), scores.tolist()


@pytest.mark.parametrize("as_maps", [False, True])
def test_a_part_of_an_object_falls_behind_a_neighbour_and_another_class(as_maps):
    found = discs([BIG, (50, 45, 6), (75, 75, 15), (50, 58, 5)], as_maps)
    kept, scores = selected(found, [0.9, 0.8, 0.7, 0.6], [0, 0, 0, 1])
    assert kept == [0, 2, 3, 1] and scores == pytest.approx([0.9, 0.4, 0.7, 0.6], abs=0.005)
    assert selected(found, [0.9, 0.8, 0.7, 0.6], [0, 0, 0, 1], penalty=0)[0] == [0, 1, 2, 3]


@pytest.mark.parametrize("as_maps", [False, True])
@pytest.mark.parametrize("offset", [(14, 0), (13, 13), (9, -20)])
def test_the_loss_goes_by_the_square_of_the_covered_share(as_maps, offset):
    rows = [BIG, (50 + offset[0], 50 + offset[1], 10)]
    big, small = (shapely.Point(x, y).buffer(radius) for x, y, radius in rows)
    share = big.intersection(small).area / small.area
    _, scores = selected(discs(rows, as_maps), [0.9, 0.8], [0, 0])
    assert scores[1] == pytest.approx(0.8 * (1 - 0.5 * share**2), abs=0.04)


def test_a_penalty_past_the_whole_score_is_refused():
    with pytest.raises(InputError, match="COVER_PENALTY"):
        selected(discs([BIG], False), [0.9], [0], penalty=2)
