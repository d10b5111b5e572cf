"""How a run's loss and validation AP moved, and what that says about training longer."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

LATE = 0.6  # of the schedule; what is gained after it shows whether the model was still learning
WORTHWHILE_GAIN = 1.0  # points of AP


class Probe(NamedTuple):
    """One validation along the way."""

    step: int
    ap: float


def clear_margin(objects: int) -> float:
    """The points of AP by which two equally good models seldom differ, on that many objects."""
    return max(1.0, 50 / math.sqrt(max(objects, 1)))


@dataclass
class Learning:
    steps: int
    minutes: float
    losses: dict[int, float]  # by step
    probes: list[Probe] = field(default_factory=list)  # the last is of the last step
    probed_images: int = 0
    chosen_step: int | None = None  # of an earlier state that became the model

    @property
    def advice(self) -> str:
        if self.chosen_step:
            return (
                f"More minutes would not help: the state at step {self.chosen_step:,} was clearly better "
                "than the last, so it is the model. More labelled images are likelier to help."
            )
        if not self.probes:
            return "Without validation along the way, nothing shows whether more minutes would help."
        earlier, last = self.probes[:-1], self.probes[-1]
        if last.ap < 1:
            return "The model has learned next to nothing yet. Train for longer, and `check` the labels."
        if not earlier:
            return "The run was too short to be validated along the way. More minutes would probably help."
        late = min(earlier, key=lambda probe: abs(probe.step / last.step - LATE))
        before = max(probe.ap for probe in earlier if probe.step <= late.step)
        fact = f"on {self.probed_images:,} validation images, the AP was at best {before:.1f}"
        fact += f" up to step {late.step:,}, and {last.ap:.1f} at step {last.step:,}"
        if last.ap - before > WORTHWHILE_GAIN:
            return f"More minutes would probably help: {fact}."
        return f"More minutes would add little: {fact}."
