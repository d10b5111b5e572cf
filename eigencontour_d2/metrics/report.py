"""Scores as a text table."""

from typing import Any

COLUMNS = ("AP", "AP50", "AP75", "AP_F", "AP_boundary", "AP_box")
COUNTS = (
    "from a score of {threshold:g}, {count:,} objects are found, against {true_count:,} ({count_error:+.1f}%)"
)
RATES = (
    "precision {precision:.1f}, recall {recall:.1f}, F1 {F1:.1f}, matching accuracy {matching_accuracy:.1f}"
)


def score_table(scores: dict[str, Any]) -> str:
    columns = [name for name in COLUMNS if name in scores]
    rows = [("all", scores)]
    if len(scores["per_class"]) > 1:
        rows += [(name, row) for name, row in scores["per_class"].items() if row["AP_box"] is not None]
    lines = ["".join(f"{name:>12}" for name in columns) + "  class"]
    for label, row in rows:
        cells = ("-" if row[name] is None else f"{row[name]:.2f}" for name in columns)
        lines.append(
            "".join(f"{cell:>12}" for cell in cells) + f"  {label if label.isprintable() else repr(label)}"
        )
    if scores["true_count"]:
        lines += [COUNTS.format(**scores), RATES.format(**scores)]
    return "\n".join(lines)
