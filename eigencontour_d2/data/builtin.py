"""Data sets that are known by name, below `DETECTRON2_DATASETS`. detectron2 itself registers COCO."""

from functools import partial
from itertools import chain, product

from detectron2.data import DatasetCatalog

from eigencontour_d2.data.catalog import datasets_root, register_coco, register_dataset
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.io.formats.listing import SPLITS
from eigencontour_d2.io.formats.sbd import read_sbd

KINS_FILES = {
    "2019": {"train": "instances_train.json", "test": "instances_val.json"},
    "2020": {"train": "update_train_2020.json", "test": "update_test_2020.json"},
}
KINS_MASK_KEYS = {"2019": ("segmentation", "inmodal_seg"), "2020": ("a_segm", "i_segm")}  # amodal, visible
KITTI_FOLDERS = {"train": "training/image_2", "test": "testing/image_2"}
# Not `**`: that would list every image of every data set, at each start.
OWN_FILE_PATTERNS = ("*.json", "*/*.json", "*/annotations/*.json", "*/*/_annotations.coco.json")
YOLO_PATTERNS = ("*.yaml", "*/*.yaml")


def register_public_datasets() -> None:
    if "sbd_train" in DatasetCatalog:
        return
    root = datasets_root()
    for split in ("train", "val"):
        register_dataset(f"sbd_{split}", partial(read_sbd, root / "sbd", split), root / "sbd/img")
    for year, files in KINS_FILES.items():
        for split, file in files.items():
            for kind, key in zip(("amodal", "visible"), KINS_MASK_KEYS[year], strict=True):
                read = partial(read_coco, root / "kins" / file, key)
                register_dataset(f"kins_{year}_{kind}_{split}", read, root / "kins" / KITTI_FOLDERS[split])


def register_builtin_datasets() -> None:
    """The public data sets, and each COCO file and each split of a YOLO one below the root under its path."""
    register_public_datasets()
    root = datasets_root()
    for patterns, endings in ((OWN_FILE_PATTERNS, [""]), (YOLO_PATTERNS, [f"#{split}" for split in SPLITS])):
        for path, ending in product(chain(*map(root.glob, patterns)), endings):
            if (name := path.relative_to(root).as_posix() + ending) not in DatasetCatalog:
                register_coco(name, root / name)
