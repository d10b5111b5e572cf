"""The plugin's config keys."""

from typing import Any

from eigencontour_d2.errors import InputError

MIN_TORCH = "2.4"


def add_eigencontour_config(cfg: Any) -> None:
    """Add this plugin's keys to a config, and its components to detectron2's registries.

    From here on the config notes which keys are set, so that trained weights and data fill only the others.

    Args:
        cfg: from detectron2's `get_cfg()`. It is changed in place.

    >>> from detectron2.config import get_cfg
    >>> cfg = get_cfg()
    >>> add_eigencontour_config(cfg)
    >>> cfg.MODEL.CONTOURS.RAYS
    360
    """
    # Not at the top: importing detectron2 may run `autoload`, which needs this function to exist.
    import torch
    from detectron2.config import CfgNode
    from detectron2.utils.file_io import PathManager
    from iopath.common.file_io import g_pathmgr

    from eigencontour_d2.data.builtin import register_public_datasets
    from eigencontour_d2.engine.settings import Config

    if torch.__version__ < MIN_TORCH:
        raise InputError(f"this needs torch {MIN_TORCH} or later, with a detectron2 that is built for it")
    for manager in (PathManager, g_pathmgr):
        manager.set_logging(False)  # iopath's telemetry only prints a traceback
    register_public_datasets()
    if "CONTOURS" in Config.track(cfg).MODEL:  # `autoload` has been here
        return
    if not torch.cuda.is_available():
        cfg.fill({"MODEL.DEVICE": "cpu"})

    # The shape code, for both heads. The class count is MODEL.ROI_HEADS.NUM_CLASSES.
    contours = cfg.MODEL.CONTOURS = CfgNode()
    contours.CODE = "default"  # the centre rule, frame and ray rule; see `RULES`
    contours.DESCRIPTOR = "eigencontours"  # or a rival: "polarmask", "ese_seg", "fourier"
    contours.DIM = 0  # the paper's M; 0 chooses it from the training shapes
    contours.RAYS = 360  # the paper's N
    contours.PER_CATEGORY = False  # a basis for each class, as in the paper's Table 5
    contours.MAP_SIDE = 0  # above 0, outlines are traced from a map of this many cells a side; 0 gives stars
    contours.MAP_CHANNELS = 32  # of the map step
    contours.COVER_PENALTY = 0.0  # the share of its score that a detection loses if surer ones cover it
    contours.BITMAPS = True  # whether `pred_masks` is made; contours need no bitmap

    # Looks along rays from the regressed centre, and corrects the regressed contour.
    ray_step = contours.RAY_STEP = CfgNode()
    ray_step.ENABLED = True
    ray_step.RAYS = 48
    ray_step.SAMPLES = 16  # on each ray
    ray_step.CHANNELS = 32
    ray_step.POSITIVES_PER_IMAGE = 12

    yolo = cfg.MODEL.YOLO = CfgNode()
    yolo.HEAD = "PointHead"  # anchor-free; "AnchorHead" is YOLOv3's
    yolo.IN_FEATURES = ["p3", "p4", "p5"]
    yolo.ONE_TOWER = False  # whether PointHead's classes and shapes share their hidden layer
    yolo.RAY_FEATURE = "p2"
    yolo.ANCHORS_PER_LEVEL = 3
    yolo.SCORE_THRESH_TEST = 0.05
    yolo.CANDIDATE_THRESH = 0.05  # on the head's score, before the ray step spends time on a detection
    yolo.NMS_THRESH_TEST = 0.5
    yolo.GUESS_NMS_THRESH = 0.45  # on the IoU of the regressed contours' hulls, before the map step

    # The network under YoloNeck, build_any_fpn_backbone and build_any_retinanet_backbone.
    cfg.MODEL.BACKBONE.BOTTOM_UP = "TimmBackbone"
    cfg.MODEL.DARKNET = CfgNode()
    cfg.MODEL.DARKNET.VARIANT = "darknet53"  # or "tiny"
    cfg.MODEL.TIMM = CfgNode()
    cfg.MODEL.TIMM.NAME = "resnet18.a1_in1k"
    cfg.MODEL.TIMM.PRETRAINED = True  # nothing is downloaded when MODEL.WEIGHTS is set
    cfg.MODEL.TIMM.FREEZE_DEPTHWISE = False  # their gradients take a quarter of a step on a CPU
    cfg.MODEL.TIMM.FREEZE_NORMS = False  # keep the pretrained batch statistics; small batches spoil them
    cfg.MODEL.TIMM.MAX_STRIDE = 0  # above 0, coarser stages are left out
    foundation = cfg.MODEL.FOUNDATION = CfgNode()  # FoundationBackbone's frozen half; MODEL.TIMM is the other
    foundation.NAME = "vit_small_patch14_dinov2.lvd142m"
    foundation.BLOCKS = (6, 9, 12)  # whose outputs are used, counted from 1
    foundation.CHANNELS = 128
    neck = cfg.MODEL.YOLO_NECK = CfgNode()
    neck.IN_FEATURES = ["res3", "res4", "res5"]
    neck.CHANNELS = [128, 256, 512]
    neck.CONVS = 5  # a level; 1 x 1 and 3 x 3 in turn

    cfg.MODEL.GROUPING = CfgNode()
    cfg.MODEL.GROUPING.PRESET = "default"  # or "paper"
    cfg.MODEL.GROUPING.SHOTS = 0  # training images a class, drawn with SEED; 0 takes all

    # How a model reads and scales images. Training works them out, and they follow trained weights.
    cfg.INPUT.CHANNELS = ()  # up to three of an instrument's, counted from 1
    cfg.INPUT.LEVELS = (0, 255)  # for a deep image's darkest and brightest parts; see `PixelRule`
    cfg.INPUT.CONTRAST = 30.0
    cfg.INPUT.RESTORE_8_BITS = True
    cfg.INPUT.SCALE = 0.0  # above 0, every image is scaled by this, whatever its size; see `Magnification`
    cfg.INPUT.TRAINED_SCALES = ()
    cfg.INPUT.OBJECT_LENGTH = 0

    # The keys below act in this plugin's trainer; detectron2's own script passes over them.
    cfg.DATASETS.IMAGE_ROOT = ""  # for data sets named by a path; by default beside the labels
    cfg.DATASETS.CROWDS_AS_OBJECTS = False  # for those too: disregard `iscrowd`
    cfg.DATASETS.FORMAT = ""  # of a folder that holds labels of several kinds
    cfg.DATASETS.CLASS_PROPERTY = ""  # of GeoJSON features
    cfg.INPUT.FROM_DATA = False  # derive the sizes, flips and detection limit that nobody has set
    cfg.INPUT.SIZE_FACTOR = 1.0  # on the derived input size
    cfg.INPUT.TEST_SIZE_FACTOR = 1.0  # on that again, for prediction alone
    cfg.INPUT.WINDOW = 0  # the side of the square that training cuts from a scaled image; 0 for none
    cfg.INPUT.COLOUR_JITTER = 0.0
    cfg.DATALOADER.CACHE_MEGABYTES = 0  # of decoded training images, in each loading process
    cfg.DATALOADER.CROWD_POWER = 0.0  # an image is repeated by its objects over the median, to this power
    cfg.DATALOADER.REPLAY_MEGABYTES = 1200  # of windows with their frozen features, on a CPU; 0 for none
    cfg.DATALOADER.FRESH_SHARE = 0.25  # of a batch; the rest is replayed
    cfg.SOLVER.DECAY_SHARE = 0.0  # in place of a cosine, the rate falls evenly over this last share
    cfg.SOLVER.MINUTES = 0.0  # above 0, the schedule of MAX_ITER steps is stretched to this time
    cfg.SOLVER.BFLOAT16 = False  # as AMP.ENABLED, but on CPUs only: detectron2's script refuses AMP there
    cfg.SOLVER.ADAMW = CfgNode()
    cfg.SOLVER.ADAMW.ENABLED = False
    cfg.SOLVER.ADAMW.LR_FACTOR = 0.1  # times BASE_LR, which stays right for detectron2's SGD
    cfg.SOLVER.ADAMW.PRETRAINED_FACTOR = 1.0  # times that again, for a pretrained timm network
    cfg.SOLVER.ADAMW.MUON_FACTOR = 0.0  # above 0, new hidden layers take orthogonalised steps of this size
    cfg.SOLVER.ADAMW.WEIGHT_DECAY = 0.05
    cfg.SOLVER.CHECKPOINTS_KEPT = 0  # beside the final one; 0 keeps all
    cfg.TEST.PROBES = True  # validate along the way, and keep an earlier state that is clearly better
    cfg.TEST.MAX_DETS = 0  # scored for each image and class; 0 gives COCO's 100, or enough for the busiest
    cfg.setdefault("FLOAT32_PRECISION", "")  # of GPUs; detectron2's main branch has this key already
