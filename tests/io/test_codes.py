import json
from unittest.mock import Mock

import numpy as np
import pytest

from eigencontour_d2 import evaluate


@pytest.mark.parametrize("code", ["default", "paper"])
@pytest.mark.parametrize("ids", [[0, 5, 9], ["a", 7, "07x"]])
def test_fit_encode_decode_keeps_shapes_and_ids(tmp_path, write, clean, cli, code, ids):
    for entry, id_ in zip(clean["annotations"], ids, strict=True):
        entry["id"] = id_
    clean["images"][1]["id"] = clean["annotations"][2]["image_id"] = "second"
    source, basis, codes, shapes = write(clean), tmp_path / "b.npz", tmp_path / "c.npz", tmp_path / "s.json"
    assert cli("fit", source, "-o", basis, "--code", code, "--dim", 6)[0] == 0
    assert cli("encode", source, "--basis", basis, "-o", codes)[0] == 0
    basis.unlink()
    assert cli("decode", codes, "-o", shapes)[0] == 0
    with np.load(codes, allow_pickle=False) as arrays:
        assert [arrays[name].shape for name in ("boxes", "centres", "coefficients")] == [
            (3, 4),
            (3, 2),
            (3, 6),
        ]
        assert list(map(str, arrays["annotation_ids"])) == list(map(str, ids))
    decoded = json.loads(shapes.read_text())
    for key in ("id", "image_id", "category_id"):
        assert [entry[key] for entry in decoded["annotations"]] == [
            entry[key] for entry in clean["annotations"]
        ]
    assert decoded["categories"] == clean["categories"]
    assert evaluate(source, write([{**entry, "score": 1} for entry in decoded["annotations"]]))["AP"] == 100


@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left on device"), 2)]
)
def test_a_stopped_decode_leaves_the_earlier_file(tmp_path, write, clean, cli, monkeypatch, fault, status):
    source, basis, codes = write(clean), tmp_path / "b.npz", tmp_path / "c.npz"
    cli("fit", source, "-o", basis)
    cli("encode", source, "--basis", basis, "-o", codes)
    earlier = write([1])
    files = sorted(tmp_path.iterdir())
    monkeypatch.setattr("eigencontour_d2.files.JsonList.close", Mock(side_effect=fault))
    assert cli("decode", codes, "-o", earlier)[0] == status
    assert sorted(tmp_path.iterdir()) == files and earlier.read_text() == "[1]"


def test_wrong_and_damaged_files(tmp_path, write, clean, cli):
    source, basis, codes = write(clean), tmp_path / "b.npz", tmp_path / "c.npz"
    cli("fit", source, "-o", basis)
    cli("encode", source, "--basis", basis, "-o", codes)
    assert "is a basis file, not a codes file" in cli("decode", basis, "-o", tmp_path / "s.json")[2]
    assert "is also an input" in cli("encode", source, "--basis", basis, "-o", source)[2]
    with np.load(codes) as stored:
        arrays = dict(stored)
    for change, message in (({"centres": np.zeros((1, 2))}, "is damaged"), ({"version": 99}, "upgrade")):
        np.savez(codes, **arrays | change)
        status, _, errors = cli("decode", codes, "-o", tmp_path / "s.json")
        assert status == 2 and message in errors and not (tmp_path / "s.json").exists()
