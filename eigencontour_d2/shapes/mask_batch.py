"""Many RLE masks in one buffer, for kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.limits import MAX_IMAGE_PIXELS, MAX_RLE_RUNS
from eigencontour_d2.parallel import kernel, map_chunks
from eigencontour_d2.shapes.outlines import Outlines, offsets_of
from eigencontour_d2.shapes.rle import Rle, covers, run_bounds, unpack_runs
from eigencontour_d2.shapes.tracing import trace_runs


@dataclass(frozen=True, eq=False)
class MaskBatch:
    text: np.ndarray  # the compressed counts of all masks, as bytes
    table: np.ndarray  # a row a mask: start and end in `text`, height, width, x0, y0, x1, y1, area

    @classmethod
    def from_counts(cls, counts: Sequence[str], heights: Sequence[int], widths: Sequence[int]) -> MaskBatch:
        """A damaged mask gets an area of -1, and must not reach another kernel."""
        text = np.frombuffer("".join(counts).encode("ascii", "replace"), np.uint8)
        offsets = offsets_of(list(map(len, counts)))
        table = np.zeros((len(counts), 9), np.int64)
        table[:, 0], table[:, 1], table[:, 2], table[:, 3] = offsets[:-1], offsets[1:], heights, widths
        list(map_chunks(lambda chunk: _measure(text, table[chunk]), len(table), 16384))
        return cls(text, table)

    @classmethod
    def from_rles(cls, rles: Sequence[Rle]) -> MaskBatch:
        heights, widths = ([rle["size"][axis] for rle in rles] for axis in (0, 1))
        masks = cls.from_counts([rle["counts"] for rle in rles], heights, widths)
        if (masks.areas < 0).any():
            raise InputError(f"mask {masks.areas.argmin()} is damaged, or has over {MAX_RLE_RUNS:,} runs")
        return masks

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, chosen: np.ndarray) -> MaskBatch:
        return MaskBatch(self.text, self.table[chosen])

    @property
    def boxes(self) -> np.ndarray:
        return self.table[:, 4:8]

    @property
    def areas(self) -> np.ndarray:
        return self.table[:, 8]

    def rles(self) -> list[Rle]:
        text, rows = self.text.tobytes().decode("ascii"), self.table[:, :4].tolist()
        return [{"size": [height, width], "counts": text[start:end]} for start, end, height, width in rows]

    def outlines(self) -> Outlines:
        """Along the pixels' edges."""
        if (self.boxes[:, 2:] - self.boxes[:, :2]).prod(axis=1).max(initial=0) > MAX_IMAGE_PIXELS:
            raise InputError(f"a mask's box has more than the limit of {MAX_IMAGE_PIXELS:,} pixels")

        def traced(chunk: slice) -> Outlines:
            rows = self.table[chunk, :3].tolist()
            parts = [trace_runs(unpack_runs(self.text[start:end]), height) for start, end, height in rows]
            return Outlines.from_traces(parts)

        return Outlines.concatenate(list(map_chunks(traced, len(self))))


@kernel
def _measure(text: np.ndarray, table: np.ndarray) -> None:
    for row in table:
        runs = unpack_runs(text[row[0] : row[1]])
        if len(runs) > MAX_RLE_RUNS or not covers(runs, row[2] * row[3]):
            row[8] = -1
            continue
        row[4], row[5], row[6], row[7] = run_bounds(runs, row[2])
        for index in range(1, len(runs), 2):
            row[8] += runs[index]
