"""An analysis in sentences, and in the measures that its readers know."""

import numpy as np

from eigencontour_d2.io.fields import shown
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.measures import Columns, measure_masks
from eigencontour_d2.study.analysis import MIN_SAMPLES, Analysis, pixel_sides

MAX_MEASURED, MIN_CORRELATED = 4000, 10  # shapes
SIGNIFICANT, CORRELATED = 0.05, 0.4
FEW_SAMPLES = 4  # with fewer in each of two groups, no p is under 0.05


def _familiar_measures(analysis: Analysis) -> tuple[np.ndarray, Columns]:
    """Which of the shapes were measured, and their measures."""
    dataset = analysis.dataset
    chosen = analysis.shuffled[:MAX_MEASURED]
    masks = MaskBatch.from_rles([dataset.rle(index) for index in analysis.objects[chosen].tolist()])
    all_sides, unit = pixel_sides(dataset)
    sides = all_sides[dataset.image_index[analysis.objects[chosen]]]
    stretch, has_pixels = np.sqrt(np.median(sides[:, 0] / sides[:, 1])), masks.areas > 0
    own = measure_masks(masks[has_pixels], (stretch, 1 / stretch))
    return chosen[has_pixels], {
        "solidity": own["solidity"],
        "length over width": own["feret_diameter_max"] / own["feret_diameter_min"],
        # The perimeter runs through the rim's pixels, half a pixel inside the edge.
        "roundness": 4 * np.pi * own["area"] / (own["perimeter"] + np.pi) ** 2,
        f"area in {unit or 'px'}²": own["area"] * sides[has_pixels].prod(axis=1),
    }


class Findings:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.report = analysis, analysis.report
        self.measured, self.measures = _familiar_measures(analysis)

    def counts(self) -> str:
        cut, others = self.report["left_out"].values()
        text = "{shapes:,} shapes of {images:,} images are analysed. ".format(**self.report)
        text += f"{cut:,} more are cut by the border, and left out." if cut else "The border cuts none."
        return text + (f" {others:,} crowds and objects with no mask are left out." if others else "")

    def meaning(self, mode: int) -> str:
        """The familiar measure that follows a mode most closely, if one does."""
        from scipy.stats import rankdata

        if len(self.measured) < MIN_CORRELATED:
            return ""
        ranks = rankdata([self.analysis.scores[self.measured, mode], *self.measures.values()], axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = np.nan_to_num(np.corrcoef(ranks)[0, 1:])
        name, value = max(zip(self.measures, correlations, strict=True), key=lambda pair: abs(pair[1]))
        if abs(value) < CORRELATED:
            return ""
        return f"{name} {'rises' if value > 0 else 'falls'} along it (r = {value:.2f})"

    def verdict(self) -> list[str]:
        groups, p_value, auc = (self.report[key] for key in ("groups", "p_value", "auc"))
        if len(groups) < 2:
            return ["There is one group. To compare images, give them groups with --groups."]
        if p_value is None:
            return [f"The groups cannot be tested: two of them need at least {MIN_SAMPLES} samples each."]
        tested = {name: group for name, group in groups.items() if group["samples"] >= MIN_SAMPLES}
        claim = "The groups differ" if p_value < SIGNIFICANT else "The groups are not shown to differ"
        sentences = [f"{claim} in mean shape (p = {p_value:.2g})."]
        if p_value < SIGNIFICANT:
            sentences.append(self._largest_difference(tested))
        elif max(group["samples"] for group in tested.values()) < FEW_SAMPLES:
            sentences.append("With so few samples, even a large difference may not give a small p.")
        sentences.append(f"One object's shape tells its group with an AUC of {auc:.3f}, where 0.5 is chance.")
        if len(tested) < len(groups):
            sentences.append(f"Groups with only one sample are not tested: {len(groups) - len(tested):,}.")
        return sentences

    def _largest_difference(self, groups: dict[str, dict]) -> str:
        means = np.array([group["mean_scores"] for group in groups.values()])
        mode = int(means.var(axis=0).argmax())
        low, high = (list(groups)[index] for index in means[:, mode].argsort()[[0, -1]])
        gap, meaning = np.ptp(means[:, mode]) / self.analysis.space.spreads[mode], self.meaning(mode)
        fact = f"They differ most in mode {mode + 1}, where {shown(high)} lies {gap:.1f} standard deviations"
        fact += f" above {shown(low)}"
        return f"{fact}; {meaning}." if meaning else f"{fact}."
