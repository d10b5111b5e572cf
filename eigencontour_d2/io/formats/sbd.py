"""The Semantic Boundaries Dataset (Hariharan et al. 2011), from its own `.mat` files."""

from pathlib import Path
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.coco import coco_from_content
from eigencontour_d2.shapes.rle import bitmap_to_rle

VOC_CLASSES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


def read_sbd(root: Path, split: str) -> CocoDataset:
    """`root` holds `img/`, `inst/` and `<split>.txt`."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    images: list[dict[str, Any]] = []
    annotations = []
    for name in (root / f"{split}.txt").read_text(encoding="utf-8-sig").split():
        path = root / "inst" / f"{name}.mat"
        try:
            truth = loadmat(path, simplify_cells=True)["GTinst"]
            labels, classes = truth["Segmentation"], np.atleast_1d(truth["Categories"])
            height, width = labels.shape
        except (OSError, KeyError, ValueError, TypeError, MatReadError) as error:
            raise InputError(f"{path} is not an SBD instance file: {error}") from None
        images.append({"id": name, "file_name": f"{name}.jpg", "width": width, "height": height})
        annotations += [
            {"image_id": name, "category_id": int(category), "segmentation": bitmap_to_rle(labels == label)}
            for label, category in enumerate(classes, start=1)
        ]
    categories = [{"id": id_, "name": name} for id_, name in enumerate(VOC_CLASSES.split(), start=1)]
    content = {"images": images, "categories": categories, "annotations": annotations}
    return coco_from_content(content, str(root / f"{split}.txt"))
