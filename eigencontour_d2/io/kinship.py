"""Which images are one photo, or nearly: those must not lie on both sides of a split."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from eigencontour_d2.io.dataset import CocoDataset, ImageRecord
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.finding import name_parts

ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-z]{16,}\.\w+")
VIDEO_FRAME = re.compile(r"frame[-_ ]?\d|[._](mp4|mov|avi|mkv|webm)[-_#]")
LAST_NUMBER = re.compile(r"(.*?)(\d{1,18})(\D*)", re.DOTALL)
# Correlations of thumbnails, less what the whole data set has in common.
NEARLY_THE_SAME = 0.95
NEIGHBOURLY = 0.7  # for images that follow each other by name
MAX_COMPARED = 30_000  # images, each with each
NAMED = 3
Links = list[tuple[int, int]]


def _source_name(image: ImageRecord) -> str:
    """The file's name, or that of the photo that Roboflow made it from."""
    name, *folders = name_parts(image.file_name)
    copy = ROBOFLOW_COPY.fullmatch(name)
    return copy[1] if copy else "/".join([*reversed(folders), name])


def _identities(image: ImageRecord, trusts_names: bool) -> Iterator[Hashable]:
    """Images that have any of these in common are one photo."""
    if trusts_names or ROBOFLOW_COPY.fullmatch(name_parts(image.file_name)[0]):
        yield _source_name(image)
    if image.fingerprint:
        yield image.fingerprint.digest


def copy_links(images: Sequence[ImageRecord], trusts_names: bool = True) -> Links:
    """Pairs of an earlier and a later image. Names mean something only within one data set."""
    firsts: dict[Hashable, int] = {}
    links = set()
    for index, image in enumerate(images):
        links |= {
            (firsts.setdefault(identity, index), index) for identity in _identities(image, trusts_names)
        }
    return sorted((first, later) for first, later in links if first != later)


def sequence_place(image: ImageRecord) -> tuple[str, int]:
    """The name without its last number, and that number."""
    name = re.sub(r"[._](jpe?g|png|tiff?|jp2|bmp|webp)$", "", _source_name(image))
    numbered = LAST_NUMBER.fullmatch(name)
    return (f"{numbered[1]}#{numbered[3]}", int(numbered[2])) if numbered else (name, 0)


def _looks(images: Sequence[ImageRecord]) -> np.ndarray:
    """A unit vector for each image, whose product with another's is their correlation."""
    if not all(image.fingerprint for image in images):
        return np.zeros((len(images), 1), np.float32)
    thumbnails = np.array([image.fingerprint.thumbnail for image in images if image.fingerprint], np.float64)
    # Edges, because skies and vignettes make unrelated images alike.
    rows = np.hstack([np.diff(thumbnails, axis=axis).reshape(len(images), -1) for axis in (1, 2)])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-9)
    if len(rows) > 4:
        rows -= np.median(rows, axis=0)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-6)).astype(np.float32)


def neighbour_links(images: Sequence[ImageRecord]) -> Links:
    """Pairs that are frames of one video, by their names or, if they have been read, their looks."""
    looks, links = _looks(images), []
    sequences = defaultdict(list)
    for index, image in enumerate(images):
        pattern, number = sequence_place(image)
        sequences[pattern].append((number, index))
    for sequence in sequences.values():
        for (_, first), (_, second) in pairwise(sorted(sequence)):
            if VIDEO_FRAME.search(_source_name(images[first])) or looks[first] @ looks[second] > NEIGHBOURLY:
                links.append((first, second))
    for start in range(0, len(looks) if len(looks) <= MAX_COMPARED else 0, 512):
        rows, columns = np.nonzero(looks[start : start + 512] @ looks[: start + 512].T > NEARLY_THE_SAME)
        links += zip(columns.tolist(), (rows + start).tolist(), strict=True)
    return links


def _listed(pairs: Sequence[tuple[ImageRecord, ImageRecord]]) -> str:
    def described(first: ImageRecord, second: ImageRecord) -> str:
        if first.file_name == second.file_name:
            return f"{shown(first.file_name)} (ids {shown(first.id)} and {shown(second.id)})"
        return f"{shown(first.file_name)} and {shown(second.file_name)}"

    more = f"; and {len(pairs) - NAMED:,} more" if len(pairs) > NAMED else ""
    return "; ".join(described(*pair) for pair in pairs[:NAMED]) + more


def copies_note(dataset: CocoDataset) -> list[str]:
    firsts = {later: first for first, later in copy_links(dataset.images)}
    pairs = [(dataset.images[first], dataset.images[later]) for later, first in firsts.items()]
    if not pairs:
        return []
    fact = f"{len(pairs):,} images repeat another, as the same file, the same pixels or a copy of one photo"
    return [f"{fact}: {_listed(pairs)}. The automatic split keeps them together"]


def sharing_note(train: CocoDataset, val: CocoDataset) -> list[str]:
    """Unless both have been read, an equal name counts as the same image."""
    images, count = [*train.images, *val.images], len(train.images)
    links = copy_links(images, trusts_names=not all(image.fingerprint for image in images))
    firsts = {later: first for first, later in links if first < count <= later}
    pairs = [(images[first], images[later]) for later, first in firsts.items()]
    if not pairs:
        return []
    fact = f"{len(pairs):,} of the {len(val.images):,} validation images are also in the training set"
    return [f"{fact}, so their scores will be too high: {_listed(pairs)}"]
