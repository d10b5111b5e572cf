import numpy as np
import pytest
from drawn_classes import write_class_folders
from sklearn.metrics import balanced_accuracy_score

from eigencontour_d2.errors import InputError
from eigencontour_d2.grouping import GroupingClassifier, evaluate, evaluation
from eigencontour_d2.io.class_folders import draw_shots, read_class_folders
from eigencontour_d2.io.images import write_image


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Classes of unequal size that cannot be told apart."""
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for name, count in zip("abcd", (5, 8, 12, 7), strict=True):
        for index in range(count):
            write_image(folder / name / f"{index}.png", random.integers(0, 256, (8, 12, 3), np.uint8))
    return folder


def test_ranks_count_from_one_and_ties_go_to_the_earlier_class():
    scores = np.array([[0.1, 0.9, 0.5], [0, 0, 0], [0, 0, 0]])
    assert evaluation.true_class_ranks(scores, np.array([2, 0, 2])).tolist() == [2, 1, 3]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_fold_equals_learning_and_classifying_by_hand(noise, preset):
    names, paths, labels = read_class_folders(noise)
    classifier = GroupingClassifier.from_folder(noise, shots=2, preset=preset, seed=3)
    tested = np.flatnonzero(~draw_shots(labels, 2, seed=3))
    predicted = [names.index(classifier.classify(paths[i]).class_names[0]) for i in tested]
    result = evaluate(noise, folds=1, preset=preset, seed=3)
    assert result.accuracy == pytest.approx(100 * balanced_accuracy_score(labels[tested], predicted))
    assert result.settings["test_images"] == 24


def test_noise_scores_chance_and_each_image_is_described_once(noise, monkeypatch):
    calls, describe = [], evaluation.describe
    monkeypatch.setattr(evaluation, "describe", lambda *args: calls.append(1) or describe(*args))
    result = evaluate(noise, folds=8)
    assert len(calls) == 32
    assert result.accuracy == pytest.approx(25, abs=15)
    assert result.mean_rank == pytest.approx(2.5, abs=0.5)


def test_restricting_to_all_channels_changes_nothing(noise):
    classifier = GroupingClassifier.from_folder(noise, shots=2)
    _, paths, labels = read_class_folders(noise)
    matches = np.array([classifier.model.match(classifier.describe(path)) for path in paths])
    same = classifier.model.restricted(np.ones(matches.shape[1], bool), matches[draw_shots(labels, 2)])
    assert same.score(matches) == pytest.approx(classifier.model.score(matches), abs=1e-4)


def test_ablation_covers_every_descriptor_and_scale(tmp_path):
    report = evaluate(write_class_folders(tmp_path), folds=2, preset="paper", ablate=True).to_json()
    ablation = report["ablation"]
    assert list(ablation["descriptor_alone"]) == ["contours", "pairs", "areas", "textures", "clusters"]
    assert list(ablation["scale_knocked_out"]) == ["1", "2", "3", "5"]
    assert ablation["descriptor_alone"]["contours"] > ablation["descriptor_alone"]["clusters"]
    assert len(report["mean_weights"]) == 20
    assert sorted(report["per_class"]["ring"]["similar"]) == ["square", "triangle"]


def test_classes_too_small_to_test_are_left_out(noise):
    assert evaluate(noise, shots=7, folds=1).class_names == ["b", "c"]
    with pytest.raises(InputError, match="none is left to test"):
        evaluate(noise, shots=12)


@pytest.mark.parametrize(("preset", "least"), [("default", 60), ("paper", 35)])
def test_real_photographs(real_data, tmp_path, preset, least):
    for folder in sorted(real_data("caltech101").iterdir())[1::10]:
        (tmp_path / folder.name).symlink_to(folder.absolute())
    assert evaluate(tmp_path, folds=2, preset=preset).accuracy > least
