"""The shape code inside a network: it is fitted on the training data once, then lives in the weights.

K shapes, N rays, M coefficients, B bases. Networks work in *box units*, which do not change when an
image is resized: centres are shares of the box, and radii are measured in `ContourCoder.frames`.
"""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from eigencontour_d2.data.training_shapes import TrainingShapes, on_first_rank
from eigencontour_d2.errors import InputError, check_version
from eigencontour_d2.limits import MAX_RAYS
from eigencontour_d2.manifest import CODE_NAMES, Settings
from eigencontour_d2.modeling.class_list import ClassList, as_bytes, from_bytes
from eigencontour_d2.shapes.code import MIN_RAYS, ShapeCode, reconstruct, rule_named, transform
from eigencontour_d2.shapes.descriptors import rival_code
from eigencontour_d2.shapes.fitting import MAX_AUTO_DIM, fit_detector_code
from eigencontour_d2.shapes.rays import ray_directions

FORMAT_VERSION = 1
PAPER_DIM = 20
MIN_BOX_SIDE = 1e-3


def box_sizes(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=MIN_BOX_SIDE)


class ContourCoder(nn.Module):
    # Buffers have room for the largest M, so that their shapes follow from the config alone.
    bases: Tensor  # (B, room, N)
    projections: Tensor  # (B, N, room)
    mean: Tensor  # (B, room) of the training coefficients in box units
    spread: Tensor
    basis_of_class: Tensor
    description: Tensor  # JSON of the format version, the settings and M; all 0 until fitted
    directions: Tensor

    @configurable
    def __init__(
        self,
        *,
        num_classes: int,
        shapes: TrainingShapes,
        code: str = "default",
        descriptor: str = "eigencontours",
        dim: int = 0,
        rays: int = 360,
        per_category: bool = False,
    ) -> None:
        """`shapes` is read at the first training step, unless loaded weights have brought a basis."""
        super().__init__()
        if not MIN_RAYS <= rays <= MAX_RAYS or not 0 <= dim <= rays:
            raise InputError(f"MODEL.CONTOURS needs RAYS from {MIN_RAYS} to {MAX_RAYS:,}, and DIM up to RAYS")
        self.rule, self.shapes = rule_named(code), shapes
        self.rival = None if descriptor == "eigencontours" else rival_code(descriptor, dim or PAPER_DIM, code)
        if self.rival:
            dim, rays, per_category = self.rival.dim, self.rival.rays, False
        values = (code, descriptor, dim, rays, per_category)
        self.settings: Settings = dict(zip(CODE_NAMES, values, strict=True))
        self.room = dim or min(MAX_AUTO_DIM, rays)
        count = 1 + num_classes * per_category
        self.classes = ClassList(num_classes)
        self.register_buffer("bases", torch.zeros(count, self.room, rays))
        self.register_buffer("projections", torch.zeros(count, rays, self.room))
        self.register_buffer("mean", torch.zeros(count, self.room))
        self.register_buffer("spread", torch.zeros(count, self.room))
        self.register_buffer("basis_of_class", torch.zeros(num_classes, dtype=torch.int64))
        self.register_buffer("description", torch.zeros_like(as_bytes(None)))
        self.register_buffer("directions", torch.tensor(ray_directions(rays)).float(), persistent=False)
        self._code: ShapeCode | None = None
        self._prepared = False

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        shapes = TrainingShapes.from_config(cfg)
        settings = {name.lower(): cfg.MODEL.CONTOURS[name] for name in CODE_NAMES}
        num_classes = cfg.MODEL.ROI_HEADS.NUM_CLASSES or len(shapes.categories())
        return {"num_classes": num_classes, "shapes": shapes, **settings}

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._code, self._prepared = None, False
        if description := from_bytes(self.description):
            check_version("the model's shape code", description["version"], FORMAT_VERSION)

    def _mismatch(self) -> str | None:
        """Why the buffers do not hold the code that the config asks for, if they do not."""
        stored = from_bytes(self.description)
        if stored is None:
            return "the model has no trained contour head; set MODEL.WEIGHTS to a checkpoint of this config"
        if changed := [key for key, value in self.settings.items() if stored[key] != value]:
            overrides = " ".join(f"MODEL.CONTOURS.{key} {stored[key]}" for key in changed)
            return f"the weights were trained with another shape code; set {overrides}"
        if not self.bases.any() or stored["classes"] != len(self.classes):
            return f"the weights have {stored['classes']} classes; set MODEL.ROI_HEADS.NUM_CLASSES to that"
        return None

    @property
    def code(self) -> ShapeCode:
        """The code in the weights. It is an error to ask an untrained model."""
        if self._code is None:
            if mismatch := self._mismatch():
                raise InputError(mismatch)
            by_basis = sorted(zip(self.basis_of_class.tolist(), self.classes.names, strict=True))
            owners = tuple(name for basis, name in by_basis if basis)
            bases = self.bases[: 1 + len(owners), : from_bytes(self.description)["dim"]]
            self._code = ShapeCode(self.settings["CODE"], bases.float().cpu().numpy(), owners)
        return self._code

    def prepare(self) -> None:
        """Before training: fit a basis, unless the weights hold one for these settings and classes."""
        if self._prepared:
            return
        if self.shapes.datasets:
            old_names = self.classes.names
            self.classes.store(self.shapes.categories())
            if self._mismatch() or old_names != self.classes.names:
                self.set_code(*on_first_rank(self._fit))
        elif self._mismatch():
            raise InputError("the basis is fitted on the training data; set DATASETS.TRAIN")
        self._prepared = True

    def _fit(self) -> tuple[ShapeCode, np.ndarray, np.ndarray]:
        """A code, and the mean and spread of its coefficients for each basis."""
        outlines, names = self.shapes.sample()
        name, _, dim, rays, per_category = self.settings.values()
        options = {"rays": rays, "classes": names if per_category else None, "mirror": self.shapes.mirror}
        code = self.rival or fit_detector_code(outlines, dim or None, name, **options)
        if self.shapes.mirror:
            outlines, names = outlines.concatenate([outlines, outlines.mirrored()]), names * 2
        which = code.basis_indices(names)
        mean, spread = np.zeros((2, len(code.bases), code.dim))
        for index in range(len(code.bases)):
            members = outlines[which == index] if index else outlines
            boxes, _, coefficients = code.encode(members, np.full(len(members), index))
            unit = coefficients / self.scales(torch.from_numpy(boxes)).numpy()
            # The floor lets a head learn a coefficient on which a few training shapes happen to agree.
            mean[index], spread[index] = unit.mean(axis=0), unit.std(axis=0) + 0.01 * np.abs(unit).mean()
        return code, mean, spread

    def set_code(self, code: ShapeCode, mean: np.ndarray, spread: np.ndarray) -> None:
        filled = (slice(len(code.bases)), slice(code.dim))
        self.bases.zero_()[filled] = torch.tensor(code.bases)
        self.projections.zero_().mT[filled] = torch.tensor(code.projections).mT
        self.mean.zero_()[filled] = torch.tensor(mean)
        self.spread.zero_()[filled] = torch.tensor(spread)
        self.basis_of_class.copy_(torch.from_numpy(code.basis_indices(self.classes.names)))
        description = {"version": FORMAT_VERSION, "dim": code.dim, "classes": len(self.classes)}
        self.description.copy_(as_bytes(description | self.settings))
        self._code = None

    def scales(self, boxes: Tensor) -> Tensor:
        """(K, 1) what divides the code's coefficients to bring them to box units."""
        sizes = box_sizes(boxes)
        return torch.ones_like(sizes[:, :1]) if self.rule.box_frame else sizes.norm(dim=1, keepdim=True)

    def frames(self, boxes: Tensor) -> Tensor:
        """(K, 2) pixels for each unit of radius, along x and y."""
        return self.rule.frames(boxes).clamp(min=MIN_BOX_SIDE) * self.scales(boxes)

    def from_outputs(self, outputs: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Centres and coefficients from a head's (K, 2 + m) outputs. Those past m keep their means."""
        which = self.basis_of_class[classes]
        standard = nn.functional.pad(outputs[:, 2:], (0, self.room + 2 - outputs.shape[1]))
        return 0.5 + 0.25 * outputs[:, :2], self.mean[which] + standard * self.spread[which]

    def radii(self, coefficients: Tensor, classes: Tensor) -> Tensor:
        return reconstruct(coefficients, self.bases[:, : coefficients.shape[1]], self.basis_of_class[classes])

    def project(self, radii: Tensor, classes: Tensor) -> Tensor:
        return transform(radii, self.projections, self.basis_of_class[classes])
