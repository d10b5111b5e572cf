import doctest

import cv2
import numpy as np
import pytest
from drawn_classes import CLASSES, drawing, examples
from threadpoolctl import threadpool_info

from eigencontour_d2.errors import InputError
from eigencontour_d2.grouping import GroupingClassifier, contexts, exemplars
from eigencontour_d2.grouping import classifier as classifier_module
from eigencontour_d2.grouping.cubist import common_descriptors
from eigencontour_d2.grouping.description import CONTEXTS, Channel, describe, mirror
from eigencontour_d2.grouping.metric import whiten

PRESETS = ["default", "paper"]
BLANK = np.full((40, 60, 3), 255, np.uint8)


@pytest.fixture(scope="module", params=PRESETS)
def classifier(request):
    return GroupingClassifier.learn(*examples(3), preset=request.param)


def test_the_docstring_example():
    assert doctest.testmod(classifier_module) == (0, 5)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("shots", [1, 2, 10])
def test_it_learns_shapes(preset, shots):
    classifier = GroupingClassifier.learn(*examples(shots), preset=preset)
    images, labels = examples(6, first_seed=100)
    predicted = [prediction.class_names[0] for prediction in classifier.classify_all(images)]
    assert np.mean(np.array(predicted) == labels) >= (1 if preset == "default" else 0.8)


def test_a_class_with_one_image_holds_its_own_beside_larger_ones():
    images, labels = examples(12)
    classifier = GroupingClassifier.learn(images[11:], labels[11:])
    assert all(classifier.classify(drawing("ring", seed)).class_names[0] == "ring" for seed in range(50, 55))


def test_the_default_knows_a_mirrored_image():
    images = list(np.random.default_rng(0).integers(0, 256, (4, 12, 12), np.uint8))
    classifier = GroupingClassifier.learn(images, list("abcd"))
    predictions = [classifier.classify(image[:, ::-1]) for image in images]
    assert [each.class_names[0] for each in predictions] == list("abcd")
    assert min(each.scores[0] - each.scores[1] for each in predictions) > 0.5


@pytest.mark.parametrize("channel", [CONTEXTS, Channel("pairs", 1), Channel("contours", 3)])
def test_exemplar_similarities_agree_with_a_plain_search(channel):
    *training, query = [describe(image) for image in [BLANK, *examples(1)[0]]]
    stored = exemplars.Exemplars.collect(channel, training)
    found = stored.similarities(query)
    for view, probe in enumerate([query.channels[channel], mirror(channel, query.channels[channel])]):
        for image, description in enumerate(training):
            known = description.channels[channel]
            a, b = (exemplars._embed(channel, each, stored.whitening) for each in (probe, known))
            similarities = (1 - ((a[:, None] - b) ** 2).sum(axis=-1) / 2).clip(0) ** 2
            if channel == CONTEXTS:
                steps = np.linalg.norm(probe.places[:, None] - known.places, axis=-1) / contexts.SPACING
                similarities[steps > 3.01] = 0
            assert found[view, :, image] == pytest.approx(similarities.max(axis=1, initial=0), abs=1e-4)


def test_the_paper_preset_takes_each_stored_descriptors_nearest():
    classifier = GroupingClassifier.learn(*examples(2), preset="paper")
    description = classifier.describe(drawing("ring", 9))
    votes, chance = np.zeros((2, 3))
    for channel, stored in classifier.model.prototypes.items():
        vectors = whiten(description.channels[channel].vectors, stored.whitening)
        for i, label in enumerate(stored.labels):
            nearest = ((vectors - stored.keys[:-2, i]) ** 2).sum(axis=1).min(initial=6)
            nearest = nearest if nearest < 6 else np.inf
            votes[label] += stored.weights[i] * np.exp(-1.5 * nearest / stored.tolerances[i])
            chance[label] += stored.weights[i] * stored.chance[i]
    assert classifier.scores(description) == pytest.approx(votes / chance, rel=1e-3)


def test_a_class_keeps_what_its_images_share_and_pools_only_what_differs():
    first, second, third = np.float32([[(0, 0), (9, 9)], [(0, 0.2), (-5, 0)], [(-5, 0.4), (0, 0.1)]])
    assert common_descriptors([first, second])[0] == pytest.approx(np.array([(0, 0.1)]))
    pool, sources = common_descriptors([first, second, third])
    assert pool == pytest.approx(np.array([(0, 0.1), (-5, 0.2)]))
    assert sources.tolist() == [0, 3]


def test_descriptors_that_other_classes_share_weigh_less():
    twin, other = drawing("square"), drawing("triangle")
    classifier = GroupingClassifier.learn([twin, twin, other], list("abc"), preset="paper")
    labels, weights = classifier.model.weights(Channel("pairs", 1))
    assert weights[labels == 0].max() < weights[labels == 2].min()


def test_the_evidence_adds_up_to_the_scores(classifier):
    description = classifier.describe(drawing("triangle", 77))
    total = sum(values.sum(axis=0) for values in classifier.model.evidence(description).values())
    offsets = getattr(classifier.model, "offsets", 0)
    assert total + offsets == pytest.approx(classifier.scores(description), abs=1e-4)


def test_deciding_pairs_lie_on_the_drawn_lines(classifier):
    image = np.pad(
        drawing("square", 31).repeat(3, axis=0).repeat(3, axis=1), [(90, 0), (0, 40), (0, 0)], "edge"
    )
    explanation = classifier.explain(image, pairs=3)
    assert explanation.class_name == "square"
    assert len(explanation.pairs) == 3
    assert explanation.pairs[0].weight >= explanation.pairs[2].weight > 0
    ink = np.argwhere(image[..., 0] < 128)[:, ::-1]
    for point in np.reshape([pair.segments for pair in explanation.pairs], (-1, 2)):
        assert np.linalg.norm(ink - point, axis=1).min() < 6
    assert sum(classifier.explain(image, "ring").by_kind.values()) < sum(explanation.by_kind.values())


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 3), (1, 900), (900, 2, 3), (40, 60), (3000, 4000)])
def test_any_size_has_a_defined_result(classifier, shape):
    for image in (np.zeros(shape, np.uint8), np.random.default_rng(0).integers(0, 256, shape, np.uint8)):
        names, scores = classifier.classify(image)
        assert sorted(names) == CLASSES
        assert np.isfinite(scores).all()
    assert classifier.explain(np.zeros(shape, np.uint8)).pairs == []


@pytest.mark.parametrize("preset", PRESETS)
def test_blank_training_images_are_survived(preset, tmp_path):
    GroupingClassifier.learn([BLANK, BLANK], ["a", "b"], preset).save(tmp_path / "blank.npz")
    assert np.isfinite(GroupingClassifier.load(tmp_path / "blank.npz").scores(drawing("ring"))).all()
    mixed = GroupingClassifier.learn([BLANK, drawing("ring"), BLANK], ["ring", "ring", "blank"], preset)
    assert mixed.classify(drawing("ring", 1)).class_names[0] == "ring"


def test_a_saved_classifier_is_the_same(classifier, tmp_path):
    classifier.save(tmp_path / "model.npz")
    loaded, image = GroupingClassifier.load(tmp_path / "model.npz"), drawing("ring", 5)
    assert loaded.scores(image) == pytest.approx(classifier.scores(image), abs=1e-5)
    assert (loaded.class_pairs("square")[0].segments == classifier.class_pairs("square")[0].segments).all()
    assert loaded.was_learned_from(drawing("ring", 0))
    assert not loaded.was_learned_from(image)


def test_every_damaged_array_is_refused(classifier):
    arrays = classifier.to_arrays()
    for name, array in arrays.items():
        damages = [{}, {name: array[None]}, {name: np.full(array.shape, np.nan)}, {name: np.array("x")}]
        if name.endswith("labels"):
            damages += [{name: array + 3}, {name: array[1:]}]
        for damage in damages if array.size else []:
            rest = {key: value for key, value in arrays.items() if key != name}
            with pytest.raises(InputError, match=r"model\.npz is damaged"):
                GroupingClassifier.from_arrays(rest | damage, "model.npz")


@pytest.mark.parametrize(
    ("images", "labels", "preset", "message"),
    [
        ([BLANK] * 2, ["a", "a"], "default", "two classes or more"),
        ([], [], "default", "two classes or more"),
        ([BLANK], ["a", "b"], "default", "1 images but 2 labels"),
        ([BLANK] * 2, ["a", "b"], "best", "not a preset"),
        ([BLANK] * 4002, ["a", "b"] * 2001, "default", "limit of 4,000"),
        ([BLANK, np.zeros((3, 9, 9))], ["a", "b"], "default", "channels last"),
        ([BLANK, np.zeros((0, 9))], ["a", "b"], "paper", r"shape \(0, 9\)"),
    ],
)
def test_bad_training_input(images, labels, preset, message):
    with pytest.raises(InputError, match=message):
        GroupingClassifier.learn(images, labels, preset)


def test_other_libraries_get_their_threads_back(classifier):
    before = cv2.getNumThreads(), threadpool_info()
    with pytest.raises(InputError, match="missing"):
        list(classifier.classify_all([BLANK, BLANK, "missing.png"]))
    assert (cv2.getNumThreads(), threadpool_info()) == before
