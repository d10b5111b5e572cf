import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.class_folders import draw_shots, read_class_folders


def test_stray_files_and_folders_are_passed_over(tmp_path):
    images = ["cat/1.JPG", "cat/more/1.png", "dög/1.png"]
    for name in [
        *images,
        "cat/.DS_Store",
        "cat/._1.jpg",
        "cat/notes.txt",
        ".git/1.png",
        "top.png",
        "none/a.txt",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    names, paths, labels = read_class_folders(tmp_path)
    assert (names, paths, labels.tolist()) == (
        ["cat", "dög"],
        [tmp_path / name for name in images],
        [0, 0, 1],
    )


def test_a_folder_without_classes_is_named(tmp_path):
    with pytest.raises(InputError, match="missing is not a folder"):
        read_class_folders(tmp_path / "missing")
    with pytest.raises(InputError, match="has no subfolder with images"):
        read_class_folders(tmp_path)


@given(st.lists(st.integers(0, 4), min_size=1), st.integers(1, 5), st.integers(0, 99))
def test_a_draw_repeats_and_takes_the_shots_that_each_class_has(labels, shots, seed):
    labels = np.array(labels)
    drawn = draw_shots(labels, shots, seed)
    assert (np.bincount(labels[drawn]) == np.bincount(labels).clip(max=shots)).all()
    assert (drawn == draw_shots(labels, shots, seed)).all()


def test_seeds_and_folds_draw_differently():
    draws = {draw_shots(np.zeros(50), 5, seed, fold).tobytes() for seed in range(3) for fold in range(3)}
    assert len(draws) == 9
