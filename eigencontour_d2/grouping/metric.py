"""Distances between descriptors: a learned whitening, and squared distances as one matrix product."""

from collections.abc import Sequence

import numpy as np

from eigencontour_d2.grouping.description import CODINGS, CONTEXTS, Channel, Description, dimensions

CONTEXT_COMPONENTS = 48
FIT_IMAGES = 400  # evenly spread; more would not change a covariance


def embedded_dimensions(channel: Channel) -> int:
    return CONTEXT_COMPONENTS if channel == CONTEXTS else dimensions(channel)


def fit_whitening(channel: Channel, descriptions: Sequence[Description]) -> np.ndarray:
    """An affine map, with its offset in the last row, to vectors about 1 long."""
    chosen = descriptions[:: -(-len(descriptions) // FIT_IMAGES)]
    vectors = np.concatenate([each.channels[channel].vectors for each in chosen], dtype=float)
    count = max(len(vectors), 1)
    mean = vectors.sum(axis=0) / count
    vectors -= mean
    covariance = vectors.T @ vectors / count
    if channel == CONTEXTS:
        variances, axes = np.linalg.eigh(covariance)
        # Only part of the way: full whitening would lift the weak axes, which are mostly noise.
        matrix = (axes / (variances.clip(0) + 1e-6) ** 0.3)[:, -CONTEXT_COMPONENTS:]
    else:
        # The floors keep a handful of training vectors, or none, from blowing up a direction.
        deviations = np.sqrt(covariance.diagonal() + 1e-3)
        variances, axes = np.linalg.eigh(covariance / np.outer(deviations, deviations))
        matrix = axes / np.sqrt(variances + 0.05) @ axes.T / deviations[:, None]
        matrix *= np.array(CODINGS[channel.kind].weights) / np.linalg.norm(CODINGS[channel.kind].weights)
    return np.vstack([matrix, -mean @ matrix]).astype(np.float32)


def whiten(vectors: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return vectors @ whitening[:-1] + whitening[-1]


def as_queries(vectors: np.ndarray) -> np.ndarray:
    """Add two columns, such that `as_queries(a) @ as_keys(b)` is minus half of every squared distance."""
    queries = np.ones((*vectors.shape[:-1], vectors.shape[-1] + 2), np.float32)
    queries[..., :-2] = vectors
    queries[..., -1] = np.einsum("...i,...i", vectors, vectors) / -2
    return queries


def as_keys(vectors: np.ndarray) -> np.ndarray:
    """The other factor for `as_queries`, with a column for each vector."""
    count = vectors.shape[1]
    return as_queries(vectors).T[[*range(count), count + 1, count]]
