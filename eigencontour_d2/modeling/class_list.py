"""Text in a model's state, so that it travels in checkpoints from any script."""

import json
from typing import Any

import torch
from torch import nn

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.io.fields import shown

# detectron2's checkpointer loads only tensors, and only into buffers of the same shape.
TEXT_BYTES = 1024


def as_bytes(value: Any) -> torch.Tensor:
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    if len(text) > TEXT_BYTES:
        raise InputError(f"{shown(value)} is longer than the limit of {TEXT_BYTES} bytes")
    return torch.tensor(list(text.ljust(TEXT_BYTES)), dtype=torch.uint8)


def from_bytes(row: torch.Tensor) -> Any:
    return json.loads(bytes(row.tolist())) if row.any() else None


def stored_categories(rows: torch.Tensor) -> list[Category]:
    return [Category(*from_bytes(row)) for row in rows if row.any()]


class ClassList(nn.Module):
    """The id and name of each class that a model was trained on."""

    class_rows: torch.Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("class_rows", torch.zeros(num_classes, TEXT_BYTES, dtype=torch.uint8))

    def __len__(self) -> int:
        return len(self.class_rows)

    @property
    def names(self) -> list[str]:
        return [category.name for category in self.categories]

    @property
    def categories(self) -> list[Category]:
        """Empty until `store` is called or weights are loaded."""
        return stored_categories(self.class_rows)

    def store(self, categories: list[Category]) -> None:
        if len(categories) != len(self):
            raise InputError(
                f"the training data has {len(categories)} classes, but the model has {len(self)}; "
                f"set MODEL.ROI_HEADS.NUM_CLASSES {len(categories)}"
            )
        self.class_rows.copy_(torch.stack([as_bytes(category) for category in categories]))
