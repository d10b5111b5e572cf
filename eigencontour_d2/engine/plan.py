"""The plan: the final config of a run, from its config, its data and the model that it starts from."""

import logging
import math
import re
from dataclasses import astuple, dataclass, replace

import numpy as np
from detectron2.config import CfgNode
from scipy.stats import linregress

from eigencontour_d2.engine.models import builds
from eigencontour_d2.engine.settings import Config
from eigencontour_d2.inference.preprocessing import network_scale
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.images import USUAL_RULE
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.manifest import (
    LEVEL_KEYS,
    PIXEL_KEYS,
    Manifest,
    Settings,
    flattened,
    without_coarsest_level,
)
from eigencontour_d2.modeling.backbones.foundation import CELL, FoundationBackbone
from eigencontour_d2.modeling.detector import EigenContourDetector
from eigencontour_d2.modeling.mask_head import EigenContourMaskHead
from eigencontour_d2.shapes.code import contour_iou, rule_named
from eigencontour_d2.shapes.needs import needs_of

SMALL_OBJECT_PIXELS = 16  # what a small object should measure at the network's input
THIN_OBJECT_PIXELS = 6  # and how thick a thin one should be there, if it is to be mapped
USUAL_SHORT_SIDE = 320  # images are not shrunk below this, however large their objects
SHORT_SIDES = (128, 2048)
MAX_ENLARGEMENT = 1.5
SCALE_JITTER = 1.3
WINDOW_SIDES = (192, 512)
MAX_WINDOW_SHARE = 0.8  # of the short side
SMALL_WINDOW = 128
# A step then takes no longer, and sees twice as many images.
SMALL_WINDOWS = {
    "INPUT.WINDOW": SMALL_WINDOW,
    "SOLVER.IMS_PER_BATCH": 8,
    "MODEL.CONTOURS.RAY_STEP.POSITIVES_PER_IMAGE": 6,
}
# Longest sides, in pixels at the network's input, but without an enlargement of up to FINE_SIZE_FACTOR.
STRIDE_16_REACH = 128  # for all but the largest hundredth of the objects
COARSE_GRID_REACH = 48  # for three quarters of them; samples then lie at most a feature cell apart
COARSE_RAYS = 24
COARSE_GRID = {"MODEL.CONTOURS.RAY_STEP.RAYS": COARSE_RAYS, "MODEL.CONTOURS.RAY_STEP.SAMPLES": 8}
COARSE_GRID_IOU = 0.93  # what its rays must keep of the outlines, so that thin or frilled ones get more
MAPPED_BOX_NMS = 0.75  # an R-CNN's box head knows no shapes, so it leaves more to the maps' own NMS
THIN_MAP_SIDE = 32  # objects that need more cells are thin
THIN_GUESS_NMS = 0.75  # their guesses are much thicker than they are, and so overlap a neighbour's
BOTTOM_UP = "MODEL.BACKBONE.BOTTOM_UP"
FINE_SIZE_FACTOR = 4 / 3  # in place of a foundation model. It slows prediction, but hardly a training step
MAX_TRIAL_SHAPES = 2000
MAX_DETECTIONS = 500  # in one pass; a predictor looks at a crowded image again, in tiles
# Whether objects keep their size in pixels, or relative to the frame.
VARIED_SIZES = 0.2  # the standard deviation of the images' log sides, from which their objects can tell
FEW_IMAGES = 3
SLIDE_SIDE = 1024  # at the network's input; no photo needs more
LARGE_OBJECT_PIXELS = 48  # at a fixed scale, small objects are not shrunk below this
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Statistics:
    """What a plan needs to know of the training data."""

    class_names: list[str]
    native_size: int  # the median short side, in pixels
    aspect: float  # the long side that nine objects in ten have at most, in short sides
    box_sides: np.ndarray  # (objects, 2) in pixels
    thicknesses: np.ndarray  # each object's, in pixels
    short_sides: np.ndarray  # of each object's image. The properties give sizes as shares of it
    coarse_iou: float  # what COARSE_RAYS rays keep of the outlines
    map_side: int  # 0 where star contours serve
    frames: np.ndarray  # (images, 2) short and long sides in pixels, of those with objects
    growth: tuple[float, float]  # bounds on the power of an image's side that its objects' sides grow by
    pixels: PixelRule = USUAL_RULE

    @property
    def small_object(self) -> float:
        """The lower quartile of the boxes' mean sides."""
        return np.quantile(np.sqrt(self.box_sides.prod(axis=1)) / self.short_sides, 0.25)

    @property
    def lengths(self) -> np.ndarray:
        return self.box_sides.max(axis=1) / self.short_sides

    @property
    def thickness(self) -> float:
        """The lower quartile."""
        return np.quantile(self.thicknesses / self.short_sides, 0.25)

    def at_one_scale(self) -> "Statistics":
        """As if every image had the median size."""
        return replace(self, short_sides=np.full_like(self.short_sides, self.native_size))

    @classmethod
    def of(cls, dataset: CocoDataset, pixels: PixelRule = USUAL_RULE) -> "Statistics":
        usable = np.flatnonzero(dataset.usable)
        boxes = dataset.outlines.boxes()[usable]
        frames = np.sort(dataset.frame_sizes()[usable])
        owners = dataset.image_index[usable]
        trial = dataset.outlines[usable[:: 1 + len(usable) // MAX_TRIAL_SHAPES]]
        radii = rule_named("default").profiles(trial, 6 * COARSE_RAYS).radii
        rays = np.arange(6 * COARSE_RAYS)
        coarse = np.array([np.interp(rays, rays[::6], row[::6], period=len(rays)) for row in radii])
        needs = needs_of(dataset.outlines[usable], dataset.class_index[usable])
        return cls(
            dataset.class_names,
            native_size=int(np.median(frames[:, 0])),
            aspect=np.quantile(frames[:, 1] / frames[:, 0], 0.9),
            box_sides=boxes[:, 2:] - boxes[:, :2],
            thicknesses=needs.thickness,
            short_sides=frames[:, 0],
            coarse_iou=contour_iou(coarse, radii).mean(),
            map_side=needs.map_side,
            frames=frames[np.unique(owners, return_index=True)[1]],
            growth=_growth(owners, frames, boxes),
            pixels=pixels,
        )


def _growth(owners: np.ndarray, frames: np.ndarray, boxes: np.ndarray) -> tuple[float, float]:
    """About 0 under a microscope and on a map, and about 1 in photos."""
    _, firsts, images = np.unique(owners, return_index=True, return_inverse=True)
    sides = np.log(frames[firsts]).mean(axis=1)
    if len(sides) <= FEW_IMAGES or sides.std() < VARIED_SIZES:
        return -math.inf, math.inf
    log_sizes = np.log((boxes[:, 2:] - boxes[:, :2]).clip(min=1)).mean(axis=1)
    fit = linregress(sides, np.bincount(images, log_sizes) / np.bincount(images))
    return fit.slope - 2 * fit.stderr, fit.slope + 2 * fit.stderr


def keeps_pixel_size(cfg: Config, statistics: Statistics) -> bool:
    """Whether every image should be seen at one scale. Where the data cannot tell, prediction tries both."""
    if not cfg.is_open("INPUT.SCALE"):
        return cfg.INPUT.SCALE > 0
    sizes = ("INPUT.MIN_SIZE_TEST", "INPUT.MIN_SIZE_TRAIN")
    has_windows = cfg.is_open("INPUT.WINDOW") or cfg.INPUT.WINDOW
    if not (cfg.INPUT.FROM_DATA and has_windows and all(map(cfg.is_open, sizes))):
        return False
    least, greatest = statistics.growth
    is_slide = min(SMALL_OBJECT_PIXELS / statistics.small_object, statistics.native_size) > SLIDE_SIDE
    return greatest < 0.5 or (least < 0.5 and (is_slide or len(statistics.frames) == 1))


def plan(cfg: CfgNode, statistics: Statistics, start: Manifest | None) -> Config:
    """A new config in which every key stands. It changes no key that stood in `cfg`, and reads no file."""
    cfg = Config.thawed(cfg)
    if is_fixed := keeps_pixel_size(cfg, statistics):
        statistics = statistics.at_one_scale()
    cfg.follow(start)
    cfg.set_class_count(len(statistics.class_names), "the training data")
    if cfg.INPUT.FROM_DATA:
        _choose_maps(cfg, statistics)
        short_sides = _fixed_short_sides if is_fixed else _short_sides
        if _wants_foundation(cfg) and _are_fine(statistics, short_sides(cfg, statistics)[0]):
            _do_without_foundation(cfg, start)
        short, test_size = short_sides(cfg, statistics)
        cfg.fill({"INPUT.SCALE": round(test_size / statistics.native_size, 4) if is_fixed else 0.0})
        scales_itself = is_fixed and builds(cfg, EigenContourDetector)
        cfg.fill({"INPUT.MIN_SIZE_TEST": 0 if scales_itself else test_size})
        cfg.fill(_training_keys(cfg, statistics, short))
        # The ray grid has no weights of its own, so it suits the new data, and not the old model.
        cfg.fill({key: value for key, value in cfg.origins.displaced.items() if key in COARSE_GRID})
        # The enlargement for fine objects gains nothing if more rays and levels then slow each step.
        lengths = short * statistics.lengths / np.clip(cfg.INPUT.SIZE_FACTOR, 1, FINE_SIZE_FACTOR)
        if np.quantile(lengths, 0.75) <= COARSE_GRID_REACH and statistics.coarse_iou >= COARSE_GRID_IOU:
            cfg.fill(COARSE_GRID)
        wants_stride_16 = not start and np.quantile(lengths, 0.99) <= STRIDE_16_REACH
        if not cfg.is_open("MODEL.TIMM.MAX_STRIDE"):
            wants_stride_16 = cfg.MODEL.TIMM.MAX_STRIDE == 16
        if wants_stride_16 and _may_lose_a_level(cfg):
            cfg.fill(without_coarsest_level(flattened(cfg)))
    cfg.fill(
        _magnification_keys(cfg, statistics) | dict(zip(PIXEL_KEYS, astuple(statistics.pixels), strict=True))
    )
    cfg.put({"INPUT.FROM_DATA": False})
    cfg.origins.standing.update(flattened(cfg))
    return cfg


def _choose_maps(cfg: Config, statistics: Statistics) -> None:
    """A model with a bitmap head needs no map, but its input size follows the side all the same."""
    if cfg.MODEL.CONTOURS.RAY_STEP.ENABLED:
        side = statistics.map_side * cfg.INPUT.SIZE_FACTOR * cfg.INPUT.TEST_SIZE_FACTOR
        cfg.fill({"MODEL.CONTOURS.MAP_SIDE": max(8 * round(side / 8), 8) if side else 0})
    if statistics.map_side > THIN_MAP_SIDE:
        cfg.fill({"MODEL.YOLO.GUESS_NMS_THRESH": THIN_GUESS_NMS})
    if cfg.MODEL.CONTOURS.MAP_SIDE and EigenContourMaskHead.__name__ == cfg.MODEL.ROI_MASK_HEAD.NAME:
        cfg.fill({"MODEL.ROI_HEADS.NMS_THRESH_TEST": MAPPED_BOX_NMS})


def _wants_foundation(cfg: Config) -> bool:
    """Whether the config, and not the weights that it follows, asks for one and leaves the choice open."""
    asked_for = cfg.origins.displaced.get(BOTTOM_UP, cfg.MODEL.BACKBONE.BOTTOM_UP)
    return asked_for == FoundationBackbone.__name__ and cfg.is_open(BOTTOM_UP)


def _are_fine(statistics: Statistics, short: int) -> bool:
    """Whether most objects are thinner than a transformer's patch. It then costs steps, and tells little."""
    return short * np.quantile(statistics.thicknesses / statistics.short_sides, 0.75) < CELL


def _do_without_foundation(cfg: Config, start: Manifest | None) -> None:
    if not start:
        logger.info("these objects are too fine to gain from the frozen transformer, so it is left out")
        cfg.fill({BOTTOM_UP: "TimmBackbone"})
    if not cfg.MODEL.CONTOURS.MAP_SIDE:  # a larger input would cost long shapes as much in steps as it gains
        cfg.fill({"INPUT.SIZE_FACTOR": FINE_SIZE_FACTOR})


def _rounded(size: float) -> int:
    return 32 * max(round(size / 32), 1)


def _wanted_side(cfg: Config, statistics: Statistics) -> float:
    thin = THIN_OBJECT_PIXELS / statistics.thickness if cfg.MODEL.CONTOURS.MAP_SIDE else 0
    return max(SMALL_OBJECT_PIXELS / statistics.small_object, thin)


def _fixed_short_sides(cfg: Config, statistics: Statistics) -> tuple[int, int]:
    """As `_short_sides`, for an image of the median size. However large that is, its objects stay visible."""
    native, factor = statistics.native_size, cfg.INPUT.TEST_SIZE_FACTOR
    least = min(LARGE_OBJECT_PIXELS / statistics.small_object, native)
    short = cfg.INPUT.SIZE_FACTOR * np.clip(_wanted_side(cfg, statistics), least, MAX_ENLARGEMENT * native)
    if not cfg.is_open("INPUT.SCALE"):
        short = cfg.INPUT.SCALE * native / factor
    return max(round(short), 1), max(round(factor * short), 1)


def _magnification_keys(cfg: Config, statistics: Statistics) -> Settings:
    scaling = (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, cfg.INPUT.SCALE)
    scales = np.quantile([network_scale(frame, *scaling) for frame in statistics.frames], [0.05, 0.5, 0.95])
    short = statistics.native_size * network_scale(np.full(2, statistics.native_size), *scaling)
    length = round(short * np.quantile(statistics.lengths, 0.99))
    return {"INPUT.TRAINED_SCALES": tuple(scales.round(4).tolist()), "INPUT.OBJECT_LENGTH": length}


def _short_sides(cfg: Config, statistics: Statistics) -> tuple[int, int]:
    """The short side that training centres on, and the one for prediction."""
    native = statistics.native_size
    if not cfg.is_open("INPUT.MIN_SIZE_TEST"):
        return cfg.INPUT.MIN_SIZE_TEST or native, cfg.INPUT.MIN_SIZE_TEST
    wanted = _wanted_side(cfg, statistics)
    allowed = np.clip(wanted, min(native, USUAL_SHORT_SIDE), MAX_ENLARGEMENT * native).clip(*SHORT_SIDES)
    short = _rounded(cfg.INPUT.SIZE_FACTOR * allowed)
    return short, _rounded(cfg.INPUT.TEST_SIZE_FACTOR * short)


def _training_keys(cfg: Config, statistics: Statistics, short: int) -> Settings:
    long = _rounded(short * max(statistics.aspect, 1.5))
    # Room for nearly all objects, with some of their surroundings.
    room = 1.5 * short * np.quantile(statistics.lengths, 0.95)
    window = _rounded(min(np.clip(room, *WINDOW_SIDES), MAX_WINDOW_SHARE * short))
    is_small = room <= SMALL_WINDOW < window and _takes_small_windows(cfg)
    return {
        "INPUT.MAX_SIZE_TEST": long,
        "INPUT.MIN_SIZE_TRAIN": (round(short / SCALE_JITTER), round(short * SCALE_JITTER)),
        "INPUT.MAX_SIZE_TRAIN": round(long * SCALE_JITTER),
        **(SMALL_WINDOWS if is_small else {"INPUT.WINDOW": window}),
        "INPUT.RANDOM_FLIP": "none" if any(map(is_sided, statistics.class_names)) else "horizontal",
        "SOLVER.WARMUP_ITERS": max(min(cfg.SOLVER.WARMUP_ITERS, cfg.SOLVER.MAX_ITER // 10), 1),
        "TEST.DETECTIONS_PER_IMAGE": MAX_DETECTIONS,
    }


def _takes_small_windows(cfg: Config) -> bool:
    """An R-CNN's step would grow with its count of windows, and a transformer needs the surroundings."""
    has_points = builds(cfg, EigenContourDetector) and cfg.MODEL.YOLO.HEAD == "PointHead"
    has_foundation = FoundationBackbone.__name__ == cfg.MODEL.BACKBONE.BOTTOM_UP
    return has_points and not has_foundation and all(map(cfg.is_open, SMALL_WINDOWS))


def is_sided(class_name: str) -> bool:
    """Whether a mirror image would belong to another class."""
    return any(word.lower() in ("left", "right") for word in WORD.findall(class_name))


def _may_lose_a_level(cfg: Config) -> bool:
    model = cfg.MODEL
    parts = (model.YOLO.HEAD, model.BACKBONE.NAME, model.YOLO.IN_FEATURES[-1])
    can_stop = model.BACKBONE.BOTTOM_UP in ("TimmBackbone", "FoundationBackbone")
    return can_stop and parts == ("PointHead", "YoloNeck", "p5") and all(map(cfg.is_open, LEVEL_KEYS))
