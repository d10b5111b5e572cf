"""k-means in each descriptor's own coefficients: the paper's Figure 7 and Table 2."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, save_archive, write_csv, write_json
from eigencontour_d2.shapes.code import ShapeCode, reconstruct
from eigencontour_d2.shapes.descriptors import RIVALS, rival_code
from eigencontour_d2.study.comparison import MEASURES, mean_scores
from eigencontour_d2.study.describing import UNIVERSAL, checked_dims, fit_rows
from eigencontour_d2.study.protocols import Specimens

logger = logging.getLogger(__name__)
MAX_FITTED = 50_000  # k-means sees a sample of this size; every shape is then matched and scored
FILES = ("scores.json", "scores.csv", "clusters.csv", "centroids.npz")


class Clusters(NamedTuple):
    centroids: np.ndarray  # (K, M), the largest cluster first
    labels: np.ndarray  # each shape's nearest centroid

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.centroids))


def k_means(coefficients: np.ndarray, count: int, seed: int = 0) -> Clusters:
    """At most `count` clusters: no more than there are distinct shapes."""
    from sklearn.cluster import KMeans

    sample = np.random.default_rng(seed).permutation(len(coefficients))[: max(MAX_FITTED, count)]
    points = coefficients[sample].astype(np.float64)
    # Copies of one shape differ in their last bits.
    distinct = len(np.unique((points / np.abs(points).max(initial=1e-9)).round(4), axis=0))
    model = KMeans(min(count, distinct), n_init=1, random_state=seed).fit(points)
    labels = model.predict(coefficients.astype(np.float64))
    order = np.argsort(-np.bincount(labels, minlength=model.n_clusters), kind="stable")
    return Clusters(model.cluster_centers_[order].astype(np.float32), np.argsort(order)[labels])


@dataclass(frozen=True, eq=False)
class Clustering:
    report: dict[str, Any]
    specimens: Specimens
    code: ShapeCode  # the eigencontours
    clusters: Clusters  # in their space

    def table(self) -> str:
        report = self.report
        lines = [
            f"{report['protocol']} protocol, {report['code']} code: {report['shapes']:,} shapes, "
            f"M = {report['dim']}, K = {report['clusters']:,}",
            "       P       R       F     IoU  descriptor",
        ]
        row = "{precision:8.2f}{recall:8.2f}{f:8.2f}{iou:8.4f}  {0}"
        return "\n".join(lines + [row.format(name, **scores) for name, scores in report["scores"].items()])

    def save(self, folder: PathLike, picture_format: str = "png") -> None:
        from eigencontour_d2.study.pictures import centroid_sheet

        scores, table, members, centroids = (Path(folder, name) for name in FILES)
        write_json(scores, self.report, indent=1)
        rows = [(name, *row.values()) for name, row in self.report["scores"].items()]
        write_csv(table, [("descriptor", *MEASURES), *rows])
        labels = zip(self.specimens.ids, self.specimens.names, self.clusters.labels.tolist(), strict=True)
        write_csv(members, [("annotation_id", "class", "cluster"), *labels])
        radii = reconstruct(self.clusters.centroids, self.code.bases)
        arrays = {"coefficients": self.clusters.centroids, "radii": radii, "sizes": self.clusters.sizes}
        save_archive(centroids, "centroids", 1, {**arrays, "basis": self.code.bases[0]})
        sheet = centroid_sheet(self.specimens, radii, self.clusters.labels)
        sheet.save(Path(folder, f"centroids.{picture_format}"))


def cluster_shapes(specimens: Specimens, dim: int = 16, count: int = 500, seed: int = 0) -> Clustering:
    """Score each shape's nearest centroid, drawn at the shape's own centre."""
    checked_dims([dim])
    if count < 1 or not 0 <= seed < 2**32:
        raise InputError(f"clustering needs a count above 0 and a seed from 0 to {2**32 - 1:,}")
    if specimens.rule.searched:
        raise InputError(f"like shapes get unlike {specimens.code} coefficients; cluster with another code")
    codes = {UNIVERSAL: ShapeCode(specimens.code, fit_rows(specimens, dim)[None])}
    codes |= {name: rival_code(name, dim, specimens.code) for name in RIVALS}

    def encode(batch: Specimens) -> list[np.ndarray]:
        return [batch.radii(code.rays) @ code.projections[0] for code in codes.values()]

    coefficients = np.concatenate(list(specimens.map_batches(encode)), axis=1)
    clusters = [k_means(rows, count, seed) for rows in coefficients]
    if len(clusters[0].centroids) < count:
        logger.warning("there are only %d distinct shapes, so as many clusters", len(clusters[0].centroids))

    position_of = np.zeros(len(specimens.dataset), np.int64)
    position_of[specimens.objects] = np.arange(len(specimens))

    def score(batch: Specimens) -> list[np.ndarray]:
        positions = position_of[batch.objects]
        return [
            batch.scores(batch.polygons(reconstruct(centroids[labels[positions]], code.bases)))
            for code, (centroids, labels) in zip(codes.values(), clusters, strict=True)
        ]

    means = zip(codes, mean_scores(specimens, score).tolist(), strict=True)
    report = {
        "protocol": specimens.protocol,
        "code": specimens.code,
        "dim": dim,
        "shapes": len(specimens),
        "clusters": len(clusters[0].centroids),
        "scores": {name: dict(zip(MEASURES, row, strict=True)) for name, row in means},
    }
    return Clustering(report, specimens, codes[UNIVERSAL], clusters[0])
