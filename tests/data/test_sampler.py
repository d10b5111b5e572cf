from collections import Counter
from itertools import islice

import pytest

from eigencontour_d2 import get_config
from eigencontour_d2.data.sampler import crowd_sampler


def records_with(*counts):
    return [{"annotations": [{}] * count} for count in counts]


@pytest.mark.parametrize(
    ("counts", "repeats"),
    [
        ((0, 1, 2, 4, 8, 20), [1, 1, 1, 1, 2, 5]),
        ((0, 0, 0, 50, 50), [1] * 5),
        ((1, 1, 900), [1, 1, 16]),
        ((0, 0), [1, 1]),
    ],
)
def test_crowded_images_are_repeated_and_none_is_left_out(counts, repeats):
    sampler = crowd_sampler(get_config("default"), records_with(*counts))
    seen = Counter(map(int, islice(sampler, 3 * sum(repeats))))
    assert [seen[index] for index in range(len(counts))] == [3 * each for each in repeats]


def test_the_paper_and_a_chosen_sampler_are_left_to_detectron2():
    chosen = get_config("default", ["DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler"])
    assert crowd_sampler(chosen, records_with(1, 9)) is None
    assert crowd_sampler(get_config("paper"), records_with(1, 9)) is None
