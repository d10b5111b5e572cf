"""The contour-grouping classifier as a detectron2 model, and as a relabeller of any detector's boxes."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import nn

from eigencontour_d2.errors import InputError, check_version
from eigencontour_d2.grouping import GroupingClassifier
from eigencontour_d2.grouping.classifier import FILE_VERSION
from eigencontour_d2.parallel import across_cores

TEXT_KEY = "grouping_text"


@META_ARCH_REGISTRY.register()
class ContourGroupingClassifier(nn.Module):
    """Holds a `GroupingClassifier`, which travels in its checkpoints. It runs on the CPU.

    For each input's `image` (channels x height x width, 0 to 255), the output has `scores` (one for each of
    `classifier.class_names`), `pred_class`, `pred_class_name` and `is_training_image`.
    """

    @configurable
    def __init__(self, *, classifier: GroupingClassifier | None = None, input_format: str = "RGB") -> None:
        super().__init__()
        if input_format not in ("RGB", "BGR"):
            raise InputError(f"INPUT.FORMAT must be RGB or BGR for this classifier, not {input_format}")
        self.classifier, self.input_format = classifier, input_format

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"input_format": cfg.INPUT.FORMAT}

    def forward(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if (classifier := self.classifier) is None:
            raise InputError(
                "this classifier has learned nothing yet; learn it with tools/train_net.py, "
                "then set MODEL.WEIGHTS to that run's model_final.pth"
            )

        def classify(record: dict[str, Any]) -> dict[str, Any]:
            image = record["image"].cpu().permute(1, 2, 0).to(torch.uint8).numpy()
            image = np.ascontiguousarray(image[..., ::-1] if self.input_format == "BGR" else image)
            scores = classifier.scores(image)
            return {
                "scores": torch.from_numpy(scores).float(),
                "pred_class": int(scores.argmax()),
                "pred_class_name": classifier.class_names[scores.argmax()],
                "is_training_image": classifier.was_learned_from(image),
            }

        return list(across_cores(classify, batched_inputs))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Not buffers, since their shapes are unknown until learning. Checkpointers take only tensors."""
        if self.classifier is None:
            return
        arrays = self.classifier.to_arrays()
        text = {name: array.tolist() for name, array in arrays.items() if array.dtype.kind == "U"}
        arrays[TEXT_KEY] = np.frombuffer(json.dumps({**text, "version": FILE_VERSION}).encode(), np.uint8)
        destination.update({prefix + name: torch.tensor(arrays[name]) for name in arrays if name not in text})

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *_: Any) -> None:
        own = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        self.classifier = classifier_from_state(own, "the checkpoint")


def classifier_from_state(state: Mapping[str, torch.Tensor], source: str) -> GroupingClassifier:
    try:
        arrays = {name: np.asarray(tensor) for name, tensor in state.items()}
        text = json.loads(arrays[TEXT_KEY].tobytes())
        version = int(text["version"])
        arrays |= {name: np.array(value) for name, value in text.items()}
    except (KeyError, ValueError, TypeError):
        raise InputError(f"{source} holds no contour-grouping classifier") from None
    check_version(source, version, FILE_VERSION)
    return GroupingClassifier.from_arrays(arrays, source)


def relabel_instances(classifier: GroupingClassifier, image: np.ndarray, instances: Instances) -> Instances:
    """A copy of a detector's `instances` in which each box has the class that its crop is most like.

    `image` is height x width x RGB, at any scale of `instances.image_size`. The new `pred_classes` index
    `classifier.class_names`. `class_scores` (instances x classes) is added, and the other fields stay.
    """
    size = np.array(image.shape[1::-1])
    corners = instances.pred_boxes.tensor.detach().cpu().double().numpy().reshape(-1, 2, 2)
    corners = np.nan_to_num(corners * size / instances.image_size[::-1]).round()
    starts = corners[:, 0].clip(0, size - 1)
    boxes = np.hstack([starts, corners[:, 1].clip(starts + 1, size)]).astype(int)
    crops = (image[top:bottom, left:right] for left, top, right, bottom in boxes)
    rows = list(across_cores(classifier.scores, crops))
    scores = np.reshape(rows, (len(boxes), len(classifier.class_names)))
    relabelled = Instances(instances.image_size, **instances.get_fields())
    relabelled.class_scores = torch.as_tensor(scores, dtype=torch.float32, device=instances.pred_boxes.device)
    relabelled.pred_classes = relabelled.class_scores.argmax(dim=1)
    return relabelled
