# detectron2's Mask R-CNN on the `default` backbone, with heads sized for CPUs.
_BASE_: Base-Data.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  BACKBONE:
    NAME: build_any_fpn_backbone
  ROI_MASK_HEAD:
    NAME: MaskRCNNConvUpsampleHead
DATALOADER:
  CROWD_POWER: 1.0
SOLVER:
  DECAY_SHARE: 0.7
  ADAMW:
    LR_FACTOR: 0.2
    MUON_FACTOR: 0.3
PROVISIONAL:
  MODEL:
    FPN:
      IN_FEATURES: [res2, res3, res4, res5]
      OUT_CHANNELS: 64
      NORM: BN
    ANCHOR_GENERATOR:
      SIZES: [[16], [32], [64], [128], [256]]
      ASPECT_RATIOS: [[0.5, 1.0, 2.0]]
    RPN:
      IN_FEATURES: [p2, p3, p4, p5, p6]
      PRE_NMS_TOPK_TRAIN: 300
      POST_NMS_TOPK_TRAIN: 200
      PRE_NMS_TOPK_TEST: 600
      POST_NMS_TOPK_TEST: 300
    ROI_HEADS:
      NAME: StandardROIHeads
      IN_FEATURES: [p2, p3, p4, p5]
      BATCH_SIZE_PER_IMAGE: 48
    ROI_BOX_HEAD:
      NAME: FastRCNNConvFCHead
      NUM_FC: 2
      FC_DIM: 256
      POOLER_RESOLUTION: 7
      POOLER_SAMPLING_RATIO: 1
    ROI_MASK_HEAD:
      NUM_CONV: 3
      CONV_DIM: 64
      POOLER_RESOLUTION: 14
      POOLER_SAMPLING_RATIO: 1
