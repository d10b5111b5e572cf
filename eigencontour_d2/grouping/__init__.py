"""Few-shot image classification by contour grouping (Rasche 2010), with explanations. Needs no torch."""

from eigencontour_d2.grouping.classifier import GroupingClassifier, Prediction
from eigencontour_d2.grouping.decomposition import Decomposition, decompose
from eigencontour_d2.grouping.description import Description
from eigencontour_d2.grouping.evaluation import Evaluation, evaluate
from eigencontour_d2.grouping.explanation import Explanation, WeightedPair

__all__ = [
    "Decomposition",
    "Description",
    "Evaluation",
    "Explanation",
    "GroupingClassifier",
    "Prediction",
    "WeightedPair",
    "decompose",
    "evaluate",
]
