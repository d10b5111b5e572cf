"""Sizes past which input is refused. Each is well above real use."""

MAX_IMAGE_PIXELS = 150_000_000  # of a labelled image, and of anything that must be decoded in one piece
MAX_SLIDE_PIXELS = 4_000_000_000  # of a TIFF that is read window by window; COCO's RLE counts in 32 bits
MAX_CHANNELS = 1_000
MAX_CLASSES = 100_000  # where a class is a number
MAX_MASK_CLASSES = 1_000  # in one semantic mask
MAX_IMAGE_OBJECTS = 2_000_000  # in one label image
MAX_COORDINATE = 1_000_000
MAX_VERTICES = 1_000_000  # in one shape; an RLE mask has about two for each run
MAX_RLE_RUNS = MAX_VERTICES // 2
MAX_OUTLINE_LENGTH = 1_000  # of one shape's polygons along x plus y, in multiples of their box's long side
MAX_RAYS = 3_600
MAX_ARCHIVE_BYTES = 2_000_000_000  # of one .npz file, unpacked
