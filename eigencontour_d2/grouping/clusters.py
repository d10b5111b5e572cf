"""Clusters: bundles of nearby segments, described by their statistics."""

import numpy as np

from eigencontour_d2.grouping.local_global import CURVATURE
from eigencontour_d2.grouping.segments import Segments
from eigencontour_d2.parallel import kernel

RADIUS = 30.0  # pixels of the working image
MIN_MEMBERS = 4


def find_clusters(segments: Segments, orientations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of each cluster, and its vector in radians and pixels.

    The vector: main orientation, alignment, count, mean and deviation of length, mean curvature,
    spread of the midpoints, and their elongation.
    """
    midpoints, lengths = segments.sample(3)[:, 1], segments.lengths
    members = np.zeros((len(lengths), len(lengths)), np.float32)
    members = members[: _gather(midpoints.copy(), np.argsort(-lengths, kind="stable"), members)]
    counts = members.sum(axis=1)
    # As complex numbers, the mean square of the midpoints holds the axes of their covariance.
    place = midpoints[:, 0].astype(float) + 1j * midpoints[:, 1]
    columns = [place, place**2, abs(place) ** 2, lengths * np.exp(2j * orientations)]
    columns += [lengths, lengths**2, segments.shapes[:, CURVATURE]]
    means = (members @ np.stack(columns, axis=1).view(float)).view(complex).T / counts
    centre, square, power, direction = means[:4]
    length, length_square, curvature = means[4:].real
    variance, skew = (power.real - abs(centre) ** 2).clip(1e-6), abs(square - centre**2)
    vectors = [
        np.angle(direction) / 2 % np.pi,
        abs(direction) / length,
        counts,
        length,
        np.sqrt((length_square - length**2).clip(0)),
        curvature,
        np.sqrt(variance),
        1 - np.sqrt((variance - skew).clip(0) / (variance + skew)),
    ]
    return np.stack([centre.real, centre.imag], axis=1), np.stack(vectors, axis=1, dtype=np.float32)


@kernel
def _gather(midpoints: np.ndarray, longest_first: np.ndarray, members: np.ndarray) -> int:
    """Each segment that no cluster holds yet gathers all that lie near it."""
    count = 0
    for seed in longest_first:
        taken = False
        for cluster in range(count):
            taken |= members[cluster, seed] > 0
        if taken:
            continue
        size = 0
        for j in range(len(midpoints)):
            dx, dy = midpoints[j, 0] - midpoints[seed, 0], midpoints[j, 1] - midpoints[seed, 1]
            is_near = dx * dx + dy * dy <= RADIUS**2
            members[count, j] = is_near
            size += is_near
        count += size >= MIN_MEMBERS
    return count
