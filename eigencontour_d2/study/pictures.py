"""The paper's figures, from any data set."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.shapes.code import reconstruct
from eigencontour_d2.shapes.fitting import MIN_SHAPES_PER_COEFFICIENT
from eigencontour_d2.shapes.rays import ray_directions
from eigencontour_d2.study.ceilings import STAR_IOU
from eigencontour_d2.study.describing import (
    PER_CATEGORY,
    UNIVERSAL,
    Descriptor,
    checked_dims,
    fit_descriptors,
    fit_rows,
    projected,
)
from eigencontour_d2.study.protocols import Specimens
from eigencontour_d2.viz.curves import draw_curves
from eigencontour_d2.viz.sheets import BLUE, GREEN, INK, ORANGE, PINK, RED, Sheet, label

# The title, colour and line of each descriptor.
LOOKS = {
    UNIVERSAL: ("Eigencontours", RED, "o-"),
    PER_CATEGORY: ("Eigencontours, per category", ORANGE, "o--"),
    "polarmask": ("PolarMask", BLUE, "s-"),
    "ese_seg": ("ESE-Seg", GREEN, "^-"),
    "fourier": ("Fourier", PINK, "d-"),
}
EXAMPLES, MAX_EXAMPLES = 8, 40
CANDIDATES = 32
RIM = 3  # pixels; a shape that is nearer to its image's edge is probably cut by it
RANKS = (1, 2, 3, 4, 8, 12, 20, 36)
SHOWN_EIGENCONTOURS = 6
CLASSES_A_PAGE = 10
VARIED_CLASSES, VARIED_COEFFICIENTS, DEVIATIONS = 3, (1, 2), (-2, -1, 0, 1, 2)
SPREAD_SHAPES = 5000
SHOWN_CENTROIDS = 500
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
ALL_CLASSES = "all classes"


def examples(specimens: Specimens, ids: Sequence[object] = ()) -> Specimens:
    """The objects with these annotation ids; or else detailed, whole ones from each common class."""
    if len(ids) > MAX_EXAMPLES:
        raise InputError(f"a figure holds at most {MAX_EXAMPLES} shapes, not {len(ids)}")
    if ids:
        positions = {str(known): position for position, known in enumerate(specimens.ids)}
        if missing := [wanted for wanted in ids if str(wanted) not in positions]:
            raise InputError(f"{specimens.dataset.source}: annotation {missing[0]} is not among the shapes")
        return specimens[[positions[str(wanted)] for wanted in ids]]
    boxes = specimens.dataset.outlines.boxes()[specimens.objects]
    is_cut = (
        (boxes[:, :2] < RIM) | (boxes[:, 2:] > specimens.dataset.frame_sizes()[specimens.objects] - RIM)
    ).any(1)
    areas, detail = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), np.diff(specimens.outlines.vertex_offsets)

    def best_of(members: np.ndarray) -> np.ndarray:
        """No descriptor has a say: only detail, and whether all the rays can hold the shape."""
        members = members[np.lexsort((-areas[members], -detail[members], is_cut[members]))[:CANDIDATES]]
        batch = specimens[members]
        is_held = batch.ious(batch.polygons(batch.profiles.radii)) >= STAR_IOU
        return members[np.argsort(~is_held, kind="stable")]

    draws = map(best_of, islice(specimens.by_class().values(), EXAMPLES))
    in_turn = [position for position in chain(*zip_longest(*draws)) if position is not None]
    return specimens[in_turn[:EXAMPLES]]


def save_curves(path: PathLike, dims: Sequence[int], curves: Mapping[str, Mapping[str, list[float]]]) -> None:
    """Figure 8."""
    panels = {
        title: {LOOKS[name][0]: curve[measure] for name, curve in curves.items()}
        for measure, title in (("f", "boundary F (%)"), ("iou", "mean IoU"))
    }
    draw_curves(path, dims, panels, {title: (colour, line) for title, colour, line in LOOKS.values()})


def _overlays(shown: Specimens, variants: list[np.ndarray], colours: list[str], across: bool) -> Sheet:
    """Each variant's polygons over the shapes, with their IoU. `across` gives each shape a row."""
    sheet = Sheet(len(shown), len(variants)) if across else Sheet(len(variants), len(shown))
    for variant, polygons in enumerate(variants):
        for index, iou in enumerate(shown.ious(polygons)):
            shape, place = shown.outlines[index], (index, variant) if across else (variant, index)
            cell = sheet.cell(*place, shape.vertices, *(others[index] for others in variants))
            cell.silhouette(shape)
            cell.contour(polygons[index], colours[variant])
            cell.caption(f"{iou:.2f}")
    return sheet


def side_by_side(shown: Specimens, descriptors: Mapping[str, Descriptor], dim: int) -> Sheet:
    """Figure 9."""
    variants = [describe(shown, dim) for describe in descriptors.values()]
    sheet = _overlays(shown, variants, [LOOKS[name][1] for name in descriptors], across=False)
    sheet.head_rows([LOOKS[name][0].replace(", ", ",\n") for name in descriptors])
    sheet.head_columns([label(name, 15) for name in shown.names])
    sheet.footnote(f"M = {dim}. Numbers are IoU.")
    return sheet


def rising_rank(shown: Specimens, rows: np.ndarray) -> Sheet:
    """Figures 1 and 6."""
    radii = shown.profiles.radii
    variants = [shown.polygons(projected(radii, rows[:rank])) for rank in RANKS] + [shown.polygons(radii)]
    sheet = _overlays(shown, variants, [RED] * len(RANKS) + [INK], across=True)
    sheet.head_columns([f"M = {rank}" for rank in RANKS] + [f"all {radii.shape[1]} rays"])
    sheet.head_rows([label(name) for name in shown.names])
    sheet.footnote("Numbers are IoU.")
    return sheet


def _star(radii: np.ndarray) -> np.ndarray:
    return radii[..., None] * ray_directions(radii.shape[-1])


def _symbol(letter: str, index: int) -> str:
    return letter + str(index + 1).translate(SUBSCRIPTS)


def eigencontour_sheet(bases: Sequence[tuple[str, np.ndarray]]) -> Sheet:
    """Figure 4: a row for each titled basis."""
    sheet = Sheet(len(bases), SHOWN_EIGENCONTOURS, inches=0.9)
    for row, (_, rows) in enumerate(bases):
        for column, vector in enumerate(rows[:SHOWN_EIGENCONTOURS]):
            cell = sheet.cell(row, column, _star(np.abs(vector)), np.zeros(2))
            cell.contour(_star(vector.clip(min=0)), RED, 0.25)
            cell.contour(_star((-vector).clip(min=0)), BLUE, 0.25)
    sheet.head_columns([_symbol("u", column) for column in range(SHOWN_EIGENCONTOURS)])
    sheet.head_rows([label(title) for title, _ in bases])
    sheet.footnote("A positive coefficient lengthens the orange rays and shortens the blue.")
    return sheet


def varied_coefficients(groups: Sequence[tuple[str, np.ndarray, Specimens]]) -> Sheet:
    """Figure 5: each titled group's first eigencontour, as one more coefficient crosses its usual range."""
    sheet = Sheet(len(groups) * len(VARIED_COEFFICIENTS), len(DEVIATIONS))
    titles: list[str] = []
    for title, rows, members in groups:
        coefficients = members[:: len(members) // SPREAD_SHAPES + 1].profiles.radii @ rows.T
        # The first coefficient is a shape's size, so the others are taken as shares of it.
        sized = coefficients[coefficients[:, 0] > 0]
        spreads = np.sqrt(((sized / sized[:, :1]) ** 2).sum(axis=0) / max(len(sized), 1))
        for varied in VARIED_COEFFICIENTS:
            shares = np.array(DEVIATIONS) * spreads[varied]
            weights = np.stack([np.ones_like(shares), shares], axis=1)
            polygons = _star(reconstruct(weights, rows[None, [0, varied]]))
            for column, polygon in enumerate(polygons):
                cell = sheet.cell(len(titles), column, polygons)
                cell.contour(polygon, RED if DEVIATIONS[column] else INK, 0.15)
                cell.caption(f"c = {shares[column]:.2f}".replace("-", "\N{MINUS SIGN}"))
            titles.append(f"{label(title)}\n{_symbol('u', 0)} + c {_symbol('u', varied)}")
    sheet.head_rows(titles)
    sheet.footnote("Each step is the coefficient's root mean square over the labelled shapes.")
    return sheet


def centroid_sheet(specimens: Specimens, radii: np.ndarray, labels: np.ndarray) -> Sheet:
    """Figure 7: the first centroids, each with its size and its commonest class."""
    shown = radii[:SHOWN_CENTROIDS]
    columns = min(len(shown), 10 if len(shown) <= 100 else 20)
    sheet = Sheet(-(-len(shown) // columns), columns, inches=0.75)
    for index, polygon in enumerate(_star(shown)):
        classes = Counter(specimens.names[member] for member in np.flatnonzero(labels == index))
        cell = sheet.cell(*divmod(index, columns), polygon)
        cell.contour(polygon, RED, 0.15)
        commonest = max(classes, key=classes.__getitem__, default="")
        cell.caption(f"{label(commonest, 11)} ({classes.total():,})", size=5.5)
    sheet.footnote(f"{len(shown)} of {len(radii):,} clusters, largest first: commonest class (shapes).")
    return sheet


def _sheets(specimens: Specimens, ids: Sequence[object], dim: int) -> Iterator[tuple[str, Sheet]]:
    shown, rows = examples(specimens, ids), fit_rows(specimens, max(RANKS))
    yield "ranks", rising_rank(shown, rows)
    yield "descriptors", side_by_side(shown, fit_descriptors(specimens, [dim]), dim)
    classes = specimens.by_class()
    enough = MIN_SHAPES_PER_COEFFICIENT * SHOWN_EIGENCONTOURS
    common = [name for name, members in classes.items() if enough <= len(members) < len(specimens)]
    bases = [(name, fit_rows(specimens[classes[name]], SHOWN_EIGENCONTOURS)) for name in common]
    universal = (ALL_CLASSES if len(classes) > 1 else specimens.names[0], rows)
    groups = [(name, basis, specimens[classes[name]]) for name, basis in bases[:VARIED_CLASSES]]
    yield "coefficients", varied_coefficients([*groups, (*universal, specimens)])
    for page, start in enumerate(range(0, max(len(bases), 1), CLASSES_A_PAGE), start=1):
        sheet = eigencontour_sheet([*bases[start : start + CLASSES_A_PAGE], universal])
        yield "eigencontours" + (f"-{page}" if page > 1 else ""), sheet


def draw_figures(
    specimens: Specimens,
    folder: PathLike,
    ids: Sequence[object] = (),
    dim: int = 16,
    picture_format: str = "png",
) -> list[Path]:
    """Write Figures 1, 4, 5, 6 and 9, and return their paths."""
    checked_dims([dim])
    paths = []
    for name, sheet in _sheets(specimens, ids, dim):
        paths.append(Path(folder, f"{name}.{picture_format}"))
        sheet.save(paths[-1])
    return paths


def worst_shapes(shown: Specimens, rows: np.ndarray) -> Sheet:
    """The shapes under the contours that these eigencontours give them, with where to find each."""
    columns = min(len(shown), 6)
    sheet = Sheet(-(-len(shown) // columns), columns, inches=1.6)
    polygons = shown.polygons(projected(shown.profiles.radii, rows))
    for index, iou in enumerate(shown.ious(polygons)):
        shape, image = (
            shown.outlines[index],
            shown.dataset.images[shown.dataset.image_index[shown.objects[index]]],
        )
        cell = sheet.cell(*divmod(index, columns), shape.vertices, polygons[index])
        cell.silhouette(shape)
        cell.contour(polygons[index])
        name = label(image.file_name.replace("\\", "/").rpartition("/")[2])
        cell.caption(
            f"{label(shown.names[index], 14)} #{label(shown.ids[index], 12)}: {iou:.2f}\n{name}", size=6
        )
    sheet.footnote(f"Class, annotation id, IoU at M = {len(rows)}, and image.")
    return sheet
