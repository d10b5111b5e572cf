"""Wells of generated worms, which are more bent in some wells than in others."""

import cv2
import numpy as np
import shapely


def worm(random, bend, length=60, width=4):
    """An outline around the origin, turned at random."""
    along = np.linspace(-0.5, 0.5, 24)
    angles = random.uniform(0, 2 * np.pi) + bend * along + random.normal(0, 0.2) * np.cos(6 * along)
    spine = np.column_stack([np.cos(angles), np.sin(angles)]).cumsum(axis=0) * length / len(along)
    return shapely.get_coordinates(shapely.LineString(spine - spine.mean(axis=0)).buffer(width, 4).exterior)[
        :-1
    ]


def wells(bends, seed=0, count=4, folder=None, length=60):
    """The content of a COCO file with an image for each name's bend. With `folder`, they are drawn there."""
    random, images, annotations = np.random.default_rng(seed), [], []
    across = int(np.ceil(np.sqrt(count)))
    cell = length * 4 // 3
    side = cell * across
    for id_, (name, bend) in enumerate(bends.items(), 1):
        images.append({"id": id_, "file_name": name, "width": side, "height": side})
        pixels = random.normal(200, 4, (side, side)).astype(np.uint8)
        for place in range(count):
            ring = worm(random, bend + random.normal(0, 0.4), length) + cell * np.add(
                divmod(place, across), 0.5
            )
            annotations.append({"image_id": id_, "category_id": 1, "segmentation": [ring.ravel().tolist()]})
            cv2.fillPoly(pixels, [(ring - 0.5).round().astype(np.int32)], 60)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / name), pixels)
    return {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "worm"}]}
