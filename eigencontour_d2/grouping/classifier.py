"""The classifier as users meet it: learn, rank, explain, save and load."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, load_archive, save_archive
from eigencontour_d2.grouping import stored
from eigencontour_d2.grouping.cubist import CubistModel
from eigencontour_d2.grouping.description import PAIR_CHANNELS, Description, describe
from eigencontour_d2.grouping.exemplars import ExemplarModel
from eigencontour_d2.grouping.explanation import Explanation, WeightedPair, explain, heaviest_pairs
from eigencontour_d2.io.class_folders import draw_shots, read_class_folders
from eigencontour_d2.io.images import read_image
from eigencontour_d2.parallel import Result, across_cores, one_blas_thread

Image = np.ndarray | PathLike
Model = ExemplarModel | CubistModel

PRESETS: dict[str, type[Model]] = {"default": ExemplarModel, "paper": CubistModel}
FILE_KIND = "grouping classifier"
FILE_VERSION = 1  # stored descriptors are useless once `describe` changes, so that raises it too
MAX_TRAINING_IMAGES = 4_000  # learning matches every one against all the others


class Prediction(NamedTuple):
    """All classes, best first."""

    class_names: list[str]
    scores: list[float]


@dataclass(frozen=True, repr=False, eq=False)
class GroupingClassifier:
    """Classifies images by their contours, from one or more examples of each class.

    An image is a path, or an array in grey or RGB. `learn`, `from_folder` and `load` make a classifier.

    Args:
        class_names: in sorted order.
        preset: "default" or "paper".
        model: what was learned.
        fingerprints: of the training images, so that a test can leave them out.

    >>> import cv2, numpy as np
    >>> def ring(radius): return cv2.circle(np.zeros((99, 99), np.uint8), (50, 50), radius, 255, 3)
    >>> def box(edge): return cv2.rectangle(np.zeros((99, 99), np.uint8), (20, 20), (edge, edge), 255, 3)
    >>> classifier = GroupingClassifier.learn([ring(30), box(80)], ["ring", "box"])
    >>> classifier.classify(ring(35)).class_names
    ['ring', 'box']
    """

    class_names: list[str]
    preset: str
    model: Model
    fingerprints: list[str]

    @classmethod
    def learn(
        cls, images: Sequence[Image], labels: Sequence[str], preset: str = "default"
    ) -> "GroupingClassifier":
        """Learn from images and the name of each one's class. The classes are kept in sorted order."""
        if len(images) != len(labels):
            raise InputError(f"there are {len(images)} images but {len(labels)} labels")
        names, numbers = np.unique(np.array(labels, str), return_inverse=True)
        check_training(preset, len(names), len(images))
        kind = PRESETS[preset]
        read = map_images(lambda image: (describe(image, kind.trims_margins), _fingerprint(image)), images)
        descriptions, fingerprints = zip(*read, strict=True)
        return cls(names.tolist(), preset, kind.learn(descriptions, numbers), list(fingerprints))

    @classmethod
    def from_folder(
        cls, folder: PathLike, shots: int | None = None, preset: str = "default", seed: int = 0
    ) -> "GroupingClassifier":
        """Learn from one subfolder a class: from all images, or from `shots` random ones of each class."""
        names, paths, labels = read_class_folders(folder)
        drawn = np.flatnonzero(draw_shots(labels, shots, seed))
        check_training(preset, len(names), len(drawn), folder)
        return cls.learn([paths[i] for i in drawn], [names[labels[i]] for i in drawn], preset)

    def describe(self, image: Image) -> Description:
        """The slower half of classifying. Its result serves any classifier of the same preset."""
        with one_blas_thread():
            return describe(as_array(image), self.model.trims_margins)

    def scores(self, image: Image | Description) -> np.ndarray:
        """A score for each of `class_names`. Higher is better; they are not probabilities."""
        description = image if isinstance(image, Description) else self.describe(image)
        with one_blas_thread():
            return self.model.score(self.model.match(description))

    def classify(self, image: Image | Description) -> Prediction:
        scores = self.scores(image)
        order = np.argsort(-scores, kind="stable")
        return Prediction([self.class_names[i] for i in order], scores[order].tolist())

    def classify_all(self, images: Iterable[Image]) -> Iterator[Prediction]:
        """`classify` on all cores, in order."""
        return across_cores(self.classify, images)

    def explain(self, image: Image, class_name: str | None = None, pairs: int = 8) -> Explanation:
        """What in the image speaks for a class: by default, for the predicted one."""
        description = self.describe(image)
        if class_name is None:
            class_name = self.classify(description).class_names[0]
        with one_blas_thread():
            evidence = self.model.evidence(description)
        return explain(description, evidence, class_name, self._label(class_name), pairs)

    def class_pairs(self, class_name: str, count: int = 12) -> list[WeightedPair]:
        """The heaviest pairs stored for a class, in pixels of an image whose longer side is 300."""
        label, candidates = self._label(class_name), {}
        for channel in PAIR_CHANNELS:
            labels, weights = self.model.weights(channel)
            candidates[channel] = self.model.strokes[channel][labels == label], weights[labels == label]
        return heaviest_pairs(candidates, count)

    def was_learned_from(self, image: Image) -> bool:
        """Whether a training image had exactly these pixels."""
        return _fingerprint(as_array(image)) in self.fingerprints

    def _label(self, class_name: str) -> int:
        if class_name not in self.class_names:
            raise InputError(f"{class_name!r} is not one of the classes: {', '.join(self.class_names)}")
        return self.class_names.index(class_name)

    def to_arrays(self) -> dict[str, np.ndarray]:
        text = {name: np.array(getattr(self, name)) for name in ("class_names", "preset", "fingerprints")}
        return text | self.model.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], source: PathLike) -> "GroupingClassifier":
        """The inverse of `to_arrays`. `source` is what an error calls them."""
        try:
            names, preset = stored.texts(arrays, "class_names"), str(arrays.get("preset"))
            if not 2 <= len(names) == len(set(names)):
                raise ValueError("class_names is not a list of different names")
            if preset not in PRESETS:
                raise ValueError(f"its preset, {preset[:40]!r}, is unknown")
            model = PRESETS[preset].from_arrays(arrays, len(names))
            return cls(names, preset, model, stored.texts(arrays, "fingerprints"))
        except ValueError as error:
            raise InputError(f"{source} is damaged: {error}. Learn the classifier again") from None

    def save(self, path: PathLike) -> None:
        save_archive(path, FILE_KIND, FILE_VERSION, self.to_arrays())

    @classmethod
    def load(cls, path: PathLike) -> "GroupingClassifier":
        return cls.from_arrays(load_archive(path, [FILE_KIND], FILE_VERSION), path)

    def __repr__(self) -> str:
        return f"GroupingClassifier({len(self.class_names)} classes, preset={self.preset!r})"


def check_training(preset: str, class_count: int, image_count: int, source: PathLike = "the input") -> None:
    """Refuse what cannot be learned, before any image is read."""
    if preset not in PRESETS:
        raise InputError(f"{preset!r} is not a preset; choose {' or '.join(PRESETS)}")
    if class_count < 2:
        raise InputError(f"a classifier needs two classes or more, and {source} has {class_count}")
    if image_count > MAX_TRAINING_IMAGES:
        raise InputError(
            f"{source} gives {image_count:,} training images, over the limit of {MAX_TRAINING_IMAGES:,}; "
            "set fewer shots (images a class)"
        )


def as_array(image: Image) -> np.ndarray:
    return read_image(image) if isinstance(image, str | os.PathLike) else np.asarray(image)


def map_images(function: Callable[[np.ndarray], Result], images: Sequence[Image]) -> list[Result]:
    """Read and process images on all cores, with a progress bar on a terminal."""
    results = across_cores(lambda image: function(as_array(image)), images)
    return list(tqdm(results, "describing", len(images), leave=False, disable=None, delay=1))


def _fingerprint(image: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()[:16]
