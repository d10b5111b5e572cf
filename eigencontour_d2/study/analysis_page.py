"""An analysis as a page of pictures."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from eigencontour_d2.files import PathLike
from eigencontour_d2.shapes.alignment import points_of
from eigencontour_d2.study.findings import Findings
from eigencontour_d2.viz import pages
from eigencontour_d2.viz.pages import element, finding, note, section, words
from eigencontour_d2.viz.shape_map import shape_map
from eigencontour_d2.viz.sheets import COLOURS, INK

SHOWN_MODES, SHOWN_GROUPS, SHOWN_CLUSTERS, SHOWN_SAMPLES = 6, 12, 30, 500
TABLED_MODES, TABLED_SHARES, EXAMPLES, ODDEST = 3, 4, 6, 18
STEPS = (-2, -1, 0, 1, 2)
NO_GROUP = "#999999"
IGNORED = {"size": "size", "pose": "rotation", "handedness": "mirror image"}
PALETTE = [*COLOURS, "#56b4e9", "#882255", "#999933", "#332288", "#44aa99", "#aa4499", "#8c564b"]


class AnalysisPage:
    def __init__(self, findings: Findings) -> None:
        analysis = self.analysis = findings.analysis
        self.findings, self.space = findings, analysis.space
        sizes = np.bincount(analysis.groups[analysis.groups >= 0], minlength=1)
        largest = np.sort(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)][:SHOWN_GROUPS])
        self.colours = dict(zip(largest.tolist(), PALETTE, strict=False)) if len(largest) > 1 else {}
        # Of nearly all shapes from their middles, so that pictures can share one scale.
        self.reach = np.quantile(
            abs(points_of(analysis.spectra[analysis.shuffled[:1000]])).max(axis=(1, 2)), 0.98
        )

    def write(self, path: PathLike) -> None:
        kept = {*self.space.keep, *["handedness"] * ("pose" in self.space.keep)}
        ignored = ", ".join(["position", *(word for name, word in IGNORED.items() if name not in kept)])
        method = f"{self.findings.counts()} These do not count as shape: {ignored}, holes and lesser parts."
        opening = [note(f"Of {self.analysis.dataset.source}"), element("p", method)]
        parts = [*self._groups(), self._modes(), self._scatter(), self._clusters(), self._oddest()]
        pages.write_page(path, "Shape analysis", *opening, *parts)

    def _colour(self, shape: int) -> str:
        return self.colours.get(self.analysis.groups[shape], NO_GROUP) if self.colours else COLOURS[1]

    def _name(self, shape: int) -> str:
        return f"{self.analysis.file_names[shape]}, object {self.analysis.numbers[shape]}"

    def _key(self) -> Element:
        entries = [(self.analysis.group_names[index], colour) for index, colour in self.colours.items()]
        has_others = entries and not np.isin(self.analysis.groups, list(self.colours)).all()
        return pages.key([*entries, ("(others)", NO_GROUP)] if has_others else entries)

    def _drawn(
        self, contours: np.ndarray, colours: Sequence[str], style: str = "shape", title: str = ""
    ) -> Element:
        scale = 95 / max(self.reach, (abs(contours) * (1, 1.25)).max())
        paths = [
            pages.outline([contour * scale], colour, 0.3 / len(contours), title, stroke_width=1.3)
            for contour, colour in zip(contours, colours, strict=True)
        ]
        return pages.drawing((-100, -80, 100, 80), style, *paths)

    def _real(self, shape: int) -> Element:
        return self._drawn(
            points_of(self.analysis.spectra[[shape]]), [self._colour(shape)], title=self._name(shape)
        )

    def _groups(self) -> list[Element]:
        if not self.colours:
            return []
        analysis, count = self.analysis, len(self.analysis.report["groups"])
        means = points_of(
            np.array([analysis.spectra[analysis.groups == each].mean(axis=0) for each in self.colours])
        )
        modes = [f"Mode {number}" for number in range(1, len(self.space.modes) + 1)][:TABLED_MODES]
        head = [
            "Group",
            "Mean shape",
            "Shapes",
            "Samples",
            *modes,
            *map(str.capitalize, self.findings.measures),
        ]
        table = pages.table(head, map(self._group_row, self.colours, means))
        method = (
            "Modes are means, in standard deviations, and the measures after them are medians. A sample is "
            "an image, unless the table of groups joins several. Objects of one sample are not independent, "
            "so the test shuffles whole samples, and the AUC is of samples that the classifier did not see."
        )
        if len(self.colours) < count:
            method += f" The {len(self.colours)} largest of {count:,} groups are shown."
        overlaid = pages.figure(self._drawn(means, list(self.colours.values()), "large"), "The mean shapes.")
        verdict = finding(" ".join(self.findings.verdict()))
        return [
            section("Groups", verdict, table, note(method), self._key(), pages.row(overlaid, self._samples()))
        ]

    def _group_row(self, index: int, mean: np.ndarray) -> list[pages.Content]:
        name, measured = (
            self.analysis.group_names[index],
            self.analysis.groups[self.findings.measured] == index,
        )
        group = self.analysis.report["groups"][name]
        shifts = (group["mean_scores"] / self.space.spreads[:-1])[:TABLED_MODES]
        medians = [
            np.format_float_positional(np.median(column[measured]), 3, fractional=False, trim="-")
            if measured.any()
            else "-"
            for column in self.findings.measures.values()
        ]
        counts = (f"{group['shapes']:,}", f"{group['samples']:,}")
        picture = self._drawn(mean[None], [self.colours[index]])
        return [name, picture, *counts, *map("{:+.2f}".format, shifts), *medians]

    def _samples(self) -> Element:
        analysis = self.analysis
        axes = pages.new_chart("mode 1, standard deviations", "mode 2")
        for index, colour in self.colours.items():
            is_member = analysis.groups == index
            places = np.unique(analysis.samples[is_member], return_inverse=True)[1]
            scores = analysis.scores[is_member, :2] / self.space.spreads[:2]
            x, y = (np.bincount(places, column) / np.bincount(places) for column in scores.T)
            axes.plot(x[:SHOWN_SAMPLES], y[:SHOWN_SAMPLES], "o", color=colour, ms=4, mew=0, alpha=0.7)
        return pages.chart(axes, "Each dot is the mean of a group's shapes in one sample.")

    def _modes(self) -> Element:
        space = self.space
        rows: list[list[pages.Content]] = []
        for mode, share in enumerate(space.shares[:SHOWN_MODES]):
            scores = np.outer(STEPS, np.eye(len(space.modes))[mode] * space.spreads[mode])
            shapes = [self._drawn(contour[None], [INK]) for contour in space.outlines(scores)]
            rows.append([f"Mode {mode + 1}", f"{share:.1%}", *shapes, words(self.findings.meaning(mode))])
        head = ["", "Variance", *(f"{step:+}" if step else "Mean shape" for step in STEPS), ""]
        meaning = (
            "A mode is one way in which the shapes vary. Each row goes from 2 standard deviations under "
            f"the mean to 2 over it. All {len(space.modes)} hold {space.shares.sum():.1%} of the variance."
        )
        return section("Modes", note(meaning), pages.table(head, rows, "gallery"))

    def _scatter(self) -> Element:
        analysis, order = self.analysis, self.analysis.shuffled

        def described(place: int) -> tuple[np.ndarray, str]:
            return points_of(analysis.spectra[order[place]], 64) / self.reach, self._name(order[place])

        scores = analysis.scores[order, :2] / self.space.spreads[:2]
        picture = shape_map(scores, lambda place: self._colour(order[place]), described)
        hint = note(
            "Dots are objects, and some are drawn as themselves. Point at one for its image and number."
        )
        return section("The shapes over the first two modes", hint, self._key(), picture)

    def _clusters(self) -> Element:
        analysis, rows = self.analysis, []
        centroids, labels = analysis.clusters
        for index, centroid in enumerate(centroids[: min(SHOWN_CLUSTERS, labels.max() + 1)]):
            members = np.flatnonzero(labels == index)
            ranked = members[np.linalg.norm(analysis.scores[members] - centroid, axis=1).argsort()]
            examples = ranked[np.unique((np.linspace(0, 0.7, EXAMPLES) * len(ranked)).astype(int))]
            shares = {
                analysis.group_names[group]: (labels[analysis.groups == group] == index).mean()
                for group in self.colours
            }
            leading = sorted(shares, key=lambda name: -shares[name])[:TABLED_SHARES]
            lines = [element("div", f"{shares[name]:.0%} of {name}", class_="note") for name in leading]
            caption = element("td", f"Cluster {index + 1}: {len(members):,} shapes", *lines, class_="words")
            rows.append(
                [caption, self._drawn(self.space.outlines(centroid), [INK]), *map(self._real, examples)]
            )
        meaning = (
            "K-means divides the shapes even where they have no natural kinds. Each cluster's mean comes "
            "first, and then real members, from the most typical on."
        )
        return section("Clusters", note(meaning), pages.table([], rows, "gallery"))

    def _oddest(self) -> Element:
        figures = []
        for shape in np.argsort(-self.analysis.oddness, kind="stable")[:ODDEST].tolist():
            own = self.analysis.outlines[shape]
            start, end = own.boxes().reshape(2, 2)
            rings = own.with_vertices((own.vertices - (start + end) / 2) * 190 / (end - start).max()).rings()
            picture = pages.drawing(
                (-100, -100, 100, 100), "odd", pages.outline(rings, self._colour(shape), 0.3)
            )
            figures.append(pages.figure(picture, self._name(shape)))
        meaning = (
            "These lie furthest from the usual, and are drawn as in their images. Mistakes in labels and "
            "predictions gather here."
        )
        return section("The oddest shapes", note(meaning), pages.row(*figures))
