"""Small seeded sets of shapes, and COCO files of them, for the tests of the descriptor study."""

import json

import numpy as np
import shapely

from eigencontour_d2.shapes.outlines import Outlines


def blobs(count, seed=0, harmonics=(2, 3, 4, 5), roughness=0.12, size=40, centre=100):
    """Flat x, y lists of wavy rings."""
    random, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 60, endpoint=False)
    rings = []
    for _ in range(count):
        waves = sum(
            random.normal(0, roughness) * np.cos(k * angles + random.uniform(0, 7)) for k in harmonics
        )
        radii = size * random.uniform(0.6, 1.2) * (1 + waves).clip(min=0.15)
        rings.append(
            (centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)).ravel().tolist()
        )
    return rings


def outlines_of(rings):
    return Outlines.from_segmentations([[ring] for ring in rings])


def rectangle(x0, y0, x1, y1):
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def region(ring):
    return shapely.make_valid(shapely.Polygon(np.reshape(ring, (-1, 2)))).buffer(0)


def exact_ious(rings, polygons):
    pairs = zip(map(region, rings), map(region, polygons), strict=True)
    return np.array([a.intersection(b).area / a.union(b).area for a, b in pairs])


def coco_content(classes, side=200):
    """`classes` maps each name to its segmentations. Every object has an image of its own."""
    shapes = [(category, shape) for category, group in enumerate(classes.values(), 1) for shape in group]
    return {
        "images": [
            {"id": i, "file_name": f"{i}.png", "width": side, "height": side} for i in range(len(shapes))
        ],
        "categories": [{"id": category, "name": name} for category, name in enumerate(classes, 1)],
        "annotations": [
            {"id": 100 + i, "image_id": i, "category_id": category, "segmentation": shape}
            for i, (category, shape) in enumerate(shapes)
        ],
    }


def write_coco(path, content):
    path.write_text(json.dumps(content))
    return path
