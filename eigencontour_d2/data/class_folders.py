"""Class folders in detectron2's `DatasetCatalog`, and the mapper for their records."""

from functools import cache
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from eigencontour_d2.data.catalog import datasets_root
from eigencontour_d2.data.mapper import image_tensor
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.class_folders import read_class_folders
from eigencontour_d2.io.images import read_image

Record = dict[str, Any]


def register_class_folders(name: str, folder: PathLike) -> None:
    """Register a folder that has one subfolder a class. It is read when first used.

    A record has `file_name`, `image_id` and `category_id`, an index into the metadata's `thing_classes`.
    """
    folder = Path(folder).absolute()

    @cache
    def load() -> list[Record]:
        class_names, paths, labels = read_class_folders(folder)
        MetadataCatalog.get(name).thing_classes = class_names
        return [
            {"file_name": str(path), "image_id": index, "category_id": int(label)}
            for index, (path, label) in enumerate(zip(paths, labels, strict=True))
        ]

    DatasetCatalog.register(name, load)
    MetadataCatalog.get(name).set(evaluator_type="classification", image_root=str(folder))


def labelled_images(name: str) -> tuple[list[Record], list[str]]:
    """The records and class names of a registered data set, or of the folder that `name` is the path of."""
    if name not in DatasetCatalog:
        folder = next((path for path in (datasets_root() / name, Path(name)) if path.is_dir()), None)
        if not name or folder is None:
            raise InputError(
                f"{name!r} is neither a registered data set nor a folder, here or below "
                f"DETECTRON2_DATASETS ({datasets_root()})"
            )
        register_class_folders(name, folder)
    records, class_names = DatasetCatalog.get(name), MetadataCatalog.get(name).get("thing_classes")
    if not records or not class_names or any("category_id" not in record for record in records):
        raise InputError(f"{name} does not give each image one class; name a folder of class folders")
    return records, class_names


def with_image(record: Record, image_format: str) -> Record:
    """The classifier's mapper. It resizes and augments nothing: the classifier does that itself."""
    image = read_image(record["file_name"])
    height, width = image.shape[:2]
    return {**record, "image": image_tensor(image, image_format), "height": height, "width": width}
