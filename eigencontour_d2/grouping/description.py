"""An image to the vectors that classifiers match: one array for each kind of descriptor at each scale."""

from typing import NamedTuple

import numpy as np

from eigencontour_d2.grouping import contexts
from eigencontour_d2.grouping.decomposition import Decomposition, decompose
from eigencontour_d2.grouping.edges import SIGMAS
from eigencontour_d2.grouping.framing import Box, content_box, grey_image

MOST = 24  # descriptors of one kind at one scale: the largest. Equal counts also keep clutter from winning
STROKE_POINTS = 17
PAIR_STROKES = 2, STROKE_POINTS, 2  # the shape of one pair as drawn: segments, points, (x, y)
APPEARANCE_WEIGHT = 0.4


class Channel(NamedTuple):
    kind: str
    sigma: int

    def __str__(self) -> str:
        return f"{self.kind}_{self.sigma}"


class Coding(NamedTuple):
    """How a kind's vector from `decompose` becomes one whose distances mean something."""

    weights: tuple[float, ...]  # of the coded columns
    sizes: tuple[int, ...] = ()  # columns compared by their ratio
    angle: bool = True  # whether column 0 is an angle
    pointedness: int | None = None  # the column that says how far the angle differs from its opposite


_APPEARANCE = (APPEARANCE_WEIGHT,) * 4
CODINGS = {
    "contours": Coding((1,) * 10 + _APPEARANCE, sizes=(1,), pointedness=4),
    "pairs": Coding((1.5, 1.5) + (1,) * 7, sizes=(1, 2, 3, 4)),
    "areas": Coding((2, 2) + (1,) * 9 + _APPEARANCE, sizes=(3, 4), pointedness=2),
    "textures": Coding(_APPEARANCE, angle=False),
    "clusters": Coding((2, 2) + (1,) * 7, sizes=(2, 3, 4, 6)),
}
PAPER_CHANNELS = tuple(Channel(kind, sigma) for kind in CODINGS for sigma in SIGMAS)
PAIR_CHANNELS = tuple(Channel("pairs", sigma) for sigma in SIGMAS)
CONTEXTS = Channel("contexts", SIGMAS[0])


class Descriptors(NamedTuple):
    vectors: np.ndarray
    places: np.ndarray  # (x, y) as shares of the working image's width and height


class Description(NamedTuple):
    """Everything that a classifier needs of one image."""

    channels: dict[Channel, Descriptors]
    strokes: dict[Channel, np.ndarray]  # pairs x PAIR_STROKES, in pixels of the working image
    size: tuple[int, int]  # width and height of the working image
    box: Box  # the part of the image that was described


def describe(image: np.ndarray, trim: bool = True) -> Description:
    """Describe a grey or RGB image. `trim` first cuts off its empty margins."""
    grey = grey_image(image)
    left, top, width, height = box = content_box(grey) if trim else (0, 0, grey.shape[1], grey.shape[0])
    scales = decompose(grey[top : top + height, left : left + width])
    size = scales[0].edges.lines.shape[::-1]
    channels = {CONTEXTS: Descriptors(contexts.find_contexts(scales[0].edges), contexts.PLACES)}
    strokes = {}
    for scale in scales:
        samples = scale.segments.sample(STROKE_POINTS)
        for kind, (places, extents) in _places_and_extents(scale, samples[:, STROKE_POINTS // 2]).items():
            channel, largest = Channel(kind, scale.sigma), np.argsort(-extents, kind="stable")[:MOST]
            vectors = _encode(scale.vectors[kind][largest], CODINGS[kind])
            channels[channel] = Descriptors(vectors, (places[largest] + 0.5) / size)
            if kind == "pairs":
                strokes[channel] = samples[scale.pairs[largest]] + 0.5
    return Description(channels, strokes, size, box)


def _places_and_extents(scale: Decomposition, midpoints: np.ndarray) -> dict[str, tuple[np.ndarray, ...]]:
    start, stop = scale.areas.spans.T
    areas = scale.areas.points[(start + stop) // 2], stop - start
    # Long and close: by length alone, one long arc would fill the list with all that it closes with.
    gap, length, asymmetry = scale.vectors["pairs"][:, [1, 4, 5]].T
    pair_extents = length * np.sqrt(1 - asymmetry**2) / (1 + gap / length)
    return {
        "contours": (midpoints, scale.segments.lengths),
        "pairs": (midpoints[scale.pairs].mean(axis=1), pair_extents),
        "areas": areas,
        "textures": areas,
        "clusters": (scale.cluster_centres, scale.vectors["clusters"][:, 2]),
    }


def _encode(vectors: np.ndarray, coding: Coding) -> np.ndarray:
    if not coding.angle:
        return vectors
    columns, angle = list(vectors.T), vectors[:, 0]
    for column in coding.sizes:
        columns[column] = np.log(columns[column] + 8)  # the offset hides differences of a few pixels
    waves = [np.cos(2 * angle), np.sin(2 * angle)]
    if coding.pointedness is not None:
        strength = np.sqrt(columns[coding.pointedness])
        waves += [strength * np.cos(angle), strength * np.sin(angle)]
    return np.array(waves + columns[1:]).T


def dimensions(channel: Channel) -> int:
    return contexts.DIMENSIONS if channel == CONTEXTS else len(CODINGS[channel.kind].weights)


def mirror(channel: Channel, descriptors: Descriptors) -> Descriptors:
    """The descriptors of the image flipped left to right, without describing it again."""
    if channel == CONTEXTS:
        vectors = contexts.mirror_contexts(descriptors.vectors)
    else:
        coding, vectors = CODINGS[channel.kind], descriptors.vectors.copy()
        vectors[:, 1 : 1 + coding.angle + (coding.pointedness is not None)] *= -1  # sin 2o, and cos o
    return Descriptors(vectors, descriptors.places * (-1, 1) + (1, 0))
