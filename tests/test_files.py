import csv

import numpy as np
import pytest

from eigencontour_d2 import InputError
from eigencontour_d2.files import load_archive, safe_name, write_csv


def test_names_stay_text(tmp_path):
    write_csv(tmp_path / "a.csv", [["=SUM(A1)", "@x", 'a,"b"\nc', -1]])
    with (tmp_path / "a.csv").open(newline="") as stream:
        assert list(csv.reader(stream)) == [["'=SUM(A1)", "'@x", 'a,"b"\nc', "-1"]]
    assert [safe_name(text) for text in ("../../etc/x", "..", "C:\\a", "犬")] == [
        "etc_x",
        "unnamed",
        "C_a",
        "犬",
    ]


def test_archives_hold_no_objects(tmp_path):
    np.savez(tmp_path / "a.npz", format="basis", version=1, bases=np.array([{}], object))
    with pytest.raises(InputError, match="not a basis file"):
        load_archive(tmp_path / "a.npz", ["basis"], 1)
