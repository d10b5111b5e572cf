import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch

from eigencontour_d2 import InputError, load_predictor
from eigencontour_d2.engine import unpickling
from eigencontour_d2.engine.checkpoints import read_checkpoint


@pytest.fixture
def old_torch(monkeypatch):
    """As under a torch whose own loader is unsafe, and so must not be called."""
    monkeypatch.setattr(unpickling, "SAFE_TORCH", "99")
    monkeypatch.delattr(torch, "load")


def test_a_checkpoint_reads_as_torch_reads_it(trained_run, scenes, request):
    expected = torch.load(trained_run / "model_final.pth", map_location="cpu")
    scores = load_predictor(trained_run)(scenes / "images/val_0001.jpg").scores
    request.getfixturevalue("old_torch")
    content = read_checkpoint(trained_run).content
    torch.testing.assert_close(content["model"], expected["model"], rtol=0, atol=0)
    torch.testing.assert_close(*(each["trainer"]["optimizer"]["state"] for each in (content, expected)))
    assert (
        content["model"]._metadata == expected["model"]._metadata and content["config"] == expected["config"]
    )
    assert np.array_equal(load_predictor(trained_run)(scenes / "images/val_0001.jpg").scores, scores)


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float64", "int8", "int16", "int32", "int64", "bool"]
)
def test_every_kind_of_tensor(old_torch, tmp_path, dtype):
    whole = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, dtype))
    weights = {"view": whole[1, :, ::2].T, "scalar": whole[0, 0, 1], "empty": whole[:0].clone()}
    torch.save(weights | {"parameter": torch.nn.Parameter(torch.ones(2))}, tmp_path / "a.pth")
    found = read_checkpoint(tmp_path / "a.pth").content["model"]
    torch.testing.assert_close(found, weights | {"parameter": torch.ones(2)}, rtol=0, atol=0)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_model_zoos_pickles_still_open(tmp_path, protocol):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    blobs = OrderedDict(conv1_w=values, turned=values.T, big=values.astype(">f8"), scalar=np.float32(2))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"blobs": {**blobs, "conv1_w_momentum": values}}, protocol))
    np.testing.assert_equal(read_checkpoint(tmp_path / "a.pkl").content["model"], dict(blobs))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("kind", ["pth", "legacy.pth", "pkl"])
def test_no_checkpoint_runs_code(tmp_path, request, kind, is_old):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / f"weights.{kind}"
    if kind == "pkl":
        path.write_bytes(pickle.dumps({"model": {"a": Trap()}}))
    else:
        torch.save({"model": {"a": Trap()}}, path, _use_new_zipfile_serialization=kind == "pth")
    if is_old:
        request.getfixturevalue("old_torch")
    with pytest.raises(InputError, match="loaded safely"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


def test_a_tensor_cannot_reach_past_its_storage(old_torch, tmp_path):
    class TooLong:
        def __reduce__(self):
            rebuild, (storage, *_) = torch.ones(4).__reduce_ex__(2)
            return rebuild, (storage, 0, (4000,), (1,), False, OrderedDict())

    torch.save({"a": TooLong()}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="damaged"):
        read_checkpoint(tmp_path / "a.pth")


def test_an_array_cannot_hold_objects(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": {"a": np.array([None])}}))
    with pytest.raises(InputError, match="loaded safely"):
        read_checkpoint(tmp_path / "a.pkl")
