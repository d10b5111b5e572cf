"""The `accurate` config: its frozen transformer, and the replay that spares it."""

from collections import Counter
from itertools import count, islice

import pytest
import timm
import torch
from torch.nn import functional as F

from eigencontour_d2 import ContourTrainer, InputError, export, load_predictor, read_image
from eigencontour_d2.engine.replay import replayed
from eigencontour_d2.modeling.backbones.foundation import FrozenTransformer

PIXELS = {"pixel_mean": [123.675, 116.28, 103.53], "pixel_std": [58.395, 57.12, 57.375], "bgr": False}


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2"])
def test_the_features_are_timms_own(name):
    frozen, own = FrozenTransformer(name, False, [1], PIXELS), timm.create_model(name, depth=1).eval()
    for weights in frozen.parameters():
        weights.normal_(std=0.1)  # the layer scales start near 0, and would hide the blocks
    own.load_state_dict(frozen.network.state_dict(), strict=False)
    images = torch.randn(1, 3, 592, 592)
    (expected,) = own.forward_intermediates(
        F.interpolate(images, 518, mode="bilinear"), intermediates_only=True
    )
    assert torch.allclose(
        frozen(images).movedim(1, 3), F.layer_norm(expected.movedim(1, 3), [384]), atol=1e-4
    )


def test_another_kind_of_network_is_refused():
    with pytest.raises(InputError, match="plain vision transformer"):
        FrozenTransformer("resnet10t", False, [2], PIXELS)


def test_replay_draws_on_the_latest_inputs_and_repeats_none_within_a_batch():
    source = ([4 * number + place for place in range(4)] for number in count())
    batches = list(islice(replayed(source, 4, 1, 20), 200))
    assert [max(batch) for batch in batches] == list(range(3, 203))
    assert all(len(set(batch)) == 4 and max(batch) - min(batch) <= 20 for batch in batches)
    assert max(Counter(each for batch in batches[20:] for each in batch).values()) < 12


def test_it_encodes_each_window_once_within_its_memory_and_exports(quick_config, scenes, tmp_path):
    small = ("MODEL.FOUNDATION.BLOCKS", (1, 2), "DATALOADER.REPLAY_MEGABYTES", 1, "SOLVER.IMS_PER_BATCH", 4)
    small += ("MODEL.BACKBONE.BOTTOM_UP", "FoundationBackbone")  # though these objects are fine
    trainer = ContourTrainer(
        quick_config("accurate", *small, "SOLVER.MAX_ITER", 20, "DATASETS.TEST", (), "MODEL.DEVICE", "cpu")
    )
    frozen, encoded = trainer.model.backbone.bottom_up.frozen, []
    before = {name: weights.clone() for name, weights in frozen.state_dict().items()}
    frozen.network.patch_embed.proj.register_forward_hook(
        lambda _, inputs, __: encoded.append(len(inputs[0]))
    )
    trainer.train()
    assert sum(encoded) == 4 + 19 and len(frozen.store) == frozen.room < 23
    assert sum(each.nbytes for each in frozen.store.values()) < 2**20
    assert all(torch.equal(weights, before[name]) for name, weights in frozen.state_dict().items())

    image = read_image(scenes / "images/val_0001.jpg")[:, :40]
    models = (tmp_path / "run", export(tmp_path / "run", tmp_path / "a.onnx", 0))
    in_torch, exported = (load_predictor(model, 0, whole=True)(image) for model in models)
    assert len(in_torch) and exported.scores[:3] == pytest.approx(in_torch.scores[:3], abs=1e-4)
