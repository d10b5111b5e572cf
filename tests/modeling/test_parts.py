import numpy as np
import pytest
import timm
import torch
from detectron2.structures import Boxes, Instances
from references import random_polygon, square

from eigencontour_d2 import InputError, Outlines, contours
from eigencontour_d2.data.catalog import register_paths
from eigencontour_d2.data.training_shapes import TrainingShapes
from eigencontour_d2.engine.hardware import fold_batch_norms
from eigencontour_d2.modeling.anchor_head import AnchorHead, fit_anchors
from eigencontour_d2.modeling.backbones.darknet import Darknet
from eigencontour_d2.modeling.backbones.timm_backbone import TimmBackbone, feature_network
from eigencontour_d2.modeling.coder import ContourCoder
from eigencontour_d2.modeling.decoder import ContourDecoder, Guesses
from eigencontour_d2.modeling.point_head import assign
from eigencontour_d2.modeling.ray_step import Rays, RayStep, radii_toward, ray_ends
from eigencontour_d2.modeling.sampling import gathered_samples, grid_samples
from eigencontour_d2.shapes.code import contour_iou
from eigencontour_d2.shapes.rays import ray_directions

IMAGENET = {"pixel_mean": [123.675, 116.28, 103.53], "pixel_std": [58.395, 57.12, 57.375]}


def test_darknet53_has_the_layers_of_timms():
    def shapes(model):
        return [layer.weight.shape for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)]

    assert shapes(Darknet()) == shapes(timm.create_model("darknet53")) and len(shapes(Darknet())) == 52


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "darknet53",
        "mobilenetv3_small_050",
        "convnext_atto",
        "vit_tiny_patch16_224",
        "swin_tiny_patch4_window7_224",
    ],
)
def test_timm_families_give_the_four_strides_and_survive_folding(name):
    backbone, images = (
        TimmBackbone(name=name, pretrained=False, freeze_at=2, **IMAGENET),
        torch.randn(2, 3, 64, 96),
    )
    backbone(images)  # moves the batch norms' statistics
    maps = backbone.eval()(images)
    for level, shape in backbone.output_shape().items():
        assert maps[level].shape == (2, shape.channels, 64 // shape.stride, 96 // shape.stride)
    assert maps["res5"].requires_grad and maps["res2"].requires_grad == name.startswith("vit")
    fold_batch_norms(backbone, "cpu")
    assert torch.allclose(backbone(images)["res5"], maps["res5"], atol=1e-3)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in backbone.modules())


@pytest.mark.parametrize(
    "name", ["convnext_atto", "mobilenetv3_large_100", "resnet18", "vit_tiny_patch16_224"]
)
def test_a_shortened_backbone_gives_the_same_maps_and_uses_every_weight(name):
    whole, short = (
        TimmBackbone(name=name, pretrained=False, max_stride=stride, **IMAGENET).eval() for stride in (0, 16)
    )
    assert not short.load_state_dict(whole.state_dict(), strict=False).missing_keys
    images = torch.randn(1, 3, 64, 96)
    maps = short(images)
    assert list(maps) == list(short.output_shape()) == ["res2", "res3", "res4"]
    assert torch.equal(maps["res4"], whole(images)["res4"])
    maps["res4"].sum().backward()
    assert all(weight.grad is not None for weight in short.parameters())


@pytest.mark.parametrize("name", ["convnext_atto", "convnextv2_atto"])
def test_convnext_takes_timms_weights_and_gives_its_maps(name):
    theirs, ours = feature_network(name, False), TimmBackbone(name=name, pretrained=False, **IMAGENET)
    for weight in theirs.parameters():  # a new block's scale is so small that its layers would not show
        torch.nn.init.normal_(weight, std=0.2)
    ours.network.load_state_dict(theirs.state_dict())
    images = torch.randn(2, 3, 64, 96)
    torch.testing.assert_close(ours(images)["res3"], theirs(images)[1], atol=1e-4, rtol=1e-4)


def test_a_family_with_stages_but_no_blocks_can_be_shortened():
    backbone = TimmBackbone(name="mobilevit_xxs", pretrained=False, max_stride=16, **IMAGENET)
    assert list(backbone(torch.randn(2, 3, 64, 64))) == ["res2", "res3", "res4"]


def test_frozen_norms_keep_their_statistics_under_mixed_precision():
    backbone = TimmBackbone(name="mobilenetv3_large_100", pretrained=False, freeze_norms=True, **IMAGENET)
    with torch.autocast("cpu"):
        assert backbone.eval().train()(torch.randn(2, 3, 64, 64))["res5"].dtype == torch.bfloat16
    assert backbone.training and not backbone.network.bn1.running_mean.any()


@pytest.mark.parametrize("seed", range(5))
def test_gathered_samples_are_torchs_also_beyond_the_edges(seed):
    torch.manual_seed(seed)
    one_map, places = torch.randn(1, 9, 1 + seed, 7 - seed), 12 * torch.rand(4, 2, 50) - 2
    places[0] = (2 * places[0]).round() / 2  # on the cells' edges and middles
    assert torch.allclose(gathered_samples(one_map, places), grid_samples(one_map, places), atol=1e-5)


def test_timm_weights_see_the_same_pixels_under_detectron2s_conventions():
    plain = TimmBackbone(name="resnet10t", pretrained=False, **IMAGENET).eval()
    caffe = TimmBackbone(
        name="resnet10t", pretrained=False, pixel_mean=[104.0, 116.0, 124.0], pixel_std=[1.0] * 3, bgr=True
    ).eval()
    caffe.load_state_dict(plain.state_dict())
    pixels = 255 * torch.rand(1, 3, 32, 32)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET.values())
    bgr = pixels.flip(1) - torch.tensor([104.0, 116.0, 124.0]).view(3, 1, 1)
    assert torch.allclose(plain((pixels - mean) / std)["res3"], caffe(bgr)["res3"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet81", "no model 'resnet81'"),
        ("resnet18.a1_in1", r"no weights called.*resnet18\.a1_in1k"),
        ("crossvit_tiny_240", "does not offer feature maps"),
    ],
)
def test_a_timm_model_that_cannot_serve_is_named(name, message):
    with pytest.raises(InputError, match=message):
        TimmBackbone(name=name, pretrained=False, **IMAGENET)


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch14_dinov2",
        "maxvit_pico_rw_256",
        "hiera_tiny_224",
        "efficientvit_m0",
        "efficientvit_b0",
        "inception_v3",
    ],
)
def test_awkward_timm_families_train_and_predict_at_any_size(name):
    whole_numbers = {"pixel_mean": [124, 116, 104], "pixel_std": [58, 57, 57]}
    backbone = TimmBackbone(name=name, pretrained=False, freeze_at=2, **whole_numbers)
    backbone.to(memory_format=torch.channels_last)
    sum(maps.mean() for maps in backbone(torch.randn(2, 3, 64, 64)).values()).backward()
    assert any(weight.grad is not None for weight in backbone.parameters())
    fold_batch_norms(backbone.eval().requires_grad_(False), "cpu")
    maps = backbone(torch.randn(1, 3, 32, 352))
    for level, shape in backbone.output_shape().items():
        assert maps[level].shape == (1, shape.channels, 32 // shape.stride, 352 // shape.stride)


def test_a_model_of_one_size_sees_each_tile_in_its_place():
    backbone = TimmBackbone(name="maxvit_pico_rw_256", pretrained=False, **IMAGENET).eval()
    images = torch.randn(2, 3, 512, 512)
    with torch.no_grad():
        whole, corner = (backbone(each)["res3"] for each in (images, images[1:, :, 256:, :256]))
    assert torch.allclose(whole[1:, :, 32:, :32], corner, atol=1e-4)


def test_timm_does_not_warn_of_the_classifiers_weights(tmp_path, caplog):
    torch.save(timm.create_model("mobilenetv3_small_050").state_dict(), tmp_path / "weights.pth")
    overlay = {"pretrained_cfg_overlay": {"file": str(tmp_path / "weights.pth")}}
    feature_network("mobilenetv3_small_050", True, **overlay)
    assert "Unexpected keys" not in caplog.text
    timm.create_model("mobilenetv3_small_050", pretrained=True, features_only=True, **overlay)
    assert "Unexpected keys" in caplog.text


def test_anchors_find_the_sizes_in_the_data():
    sizes = np.repeat([[10, 20], [80, 30], [200, 200]], 5, axis=0)
    assert fit_anchors(sizes, 3) == pytest.approx(sizes[::5])
    assert fit_anchors(sizes[:1], 9) == pytest.approx(np.tile([10, 20], (9, 1)))


def test_an_object_takes_its_best_anchor_in_its_own_cell():
    anchors = torch.tensor([[x, 4.0, 8, side, side] for x in (4, 12) for side in (2, 50)])
    found = AnchorHead._assign(anchors, torch.tensor([[8.0, 0, 14, 6]]))
    assert found.candidates.tolist() == [2] and found.objects.tolist() == [0]


def test_an_object_between_cells_still_gets_one():
    points = torch.tensor([[4.0, 4, 8], [12, 4, 8], [60, 4, 8]])
    boxes = torch.cat([points[:, :2] - 9, points[:, :2] + 9], dim=1)
    tiny = (torch.tensor([[7.0, 3, 9, 5]]), torch.tensor([0]), torch.zeros(1, 3, dtype=torch.bool))
    found = assign(points, boxes, torch.full((3, 1), 0.1), *tiny)
    assert found.candidates.tolist() == [0, 1] and (found.weights > 0).all()


def test_contour_loss_known_value_and_gradient():
    assert contour_iou(torch.ones(1, 8), 2 * torch.ones(1, 8)).item() == 0.25
    radii, true = torch.rand(2, 3, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(contour_iou, (radii.requires_grad_(), true))


def test_rays_end_between_samples_and_bridge_small_gaps():
    logits = torch.tensor([[[9.0, 3, -1, -9], [9, -9, 9, 9], [-9, -9, -9, -9], [9, -9, -9, 0.1]]])
    assert ray_ends(logits)[0].tolist() == pytest.approx([2.25, 4.5, 0, 1], abs=1e-4)


def test_resampling_is_circular():
    directions = 2 * torch.tensor(ray_directions(8)).T[None]
    assert radii_toward(torch.tensor([[0.0, 4, 8, 12]]), directions)[0].tolist() == pytest.approx(
        [0, 1, 2, 3, 4, 5, 6, 3]
    )


def test_the_ray_step_learns_an_outline_from_pixels():
    torch.manual_seed(0)
    step = RayStep(in_channels=1, stride=4, image_channels=1, rays=16, channels=8)
    features, image = torch.zeros(1, 1, 16, 16), torch.zeros(1, 1, 64, 64)
    image[..., 20:50, 10:40] = 1
    outlines = Outlines.from_segmentations([square(10, 20, 30)] * 8)
    optimizer = torch.optim.Adam(step.parameters(), 0.01)
    for _ in range(150):
        boxes = torch.tensor([10.0, 20, 40, 50]) + 2 * torch.randn(8, 4)
        rays = Rays([8], boxes, torch.tensor([[25.0, 35]] * 8), torch.ones(8, 2), torch.full((8, 16), 12.0))
        optimizer.zero_grad()
        sum(step.losses(features, image, rays, outlines).values()).backward()
        optimizer.step()
    radii, quality = step(features, image, rays)
    assert (radii - 15 / step.directions.abs().amax(dim=1)).abs().mean() < 0.7 and quality.min() > 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"code": "paper"},
        {"per_category": True, "dim": 4},
        {"descriptor": "polarmask"},
        {"descriptor": "ese_seg"},
    ],
)
def test_torch_decodes_as_numpy_does(scenes, settings):
    register_paths([str(scenes / "train.json")])
    coder = ContourCoder(num_classes=5, shapes=TrainingShapes([str(scenes / "train.json")]), **settings)
    coder.prepare()
    classes = torch.arange(5)
    which = coder.basis_of_class[classes]
    assert len(set(which.tolist())) == (5 if coder.settings["PER_CATEGORY"] else 1)
    encoded = coder.code.encode(Outlines.from_segmentations(map(random_polygon, range(5))), which.numpy())
    boxes, centres, coefficients = (torch.tensor(values, dtype=torch.float32) for values in encoded)
    dim = coder.code.dim
    standard = (coefficients / coder.scales(boxes) - coder.mean[which, :dim]) / coder.spread[which, :dim]
    outputs = torch.cat([4 * (centres - boxes[:, :2]) / (boxes[:, 2:] - boxes[:, :2]) - 2, standard], dim=1)
    guesses = Guesses([5], boxes, classes, outputs, None)
    (found,) = ContourDecoder(coder=coder).with_contours(
        guesses, [Instances((999, 999), pred_boxes=Boxes(boxes))]
    )
    assert contours(found).numpy() == pytest.approx(
        coder.code.decode(*encoded, which.numpy()).clip(min=0), abs=0.01
    )
