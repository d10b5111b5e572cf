"""Hooks for a schedule that may be measured in minutes."""

import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from detectron2.engine import HookBase
from tqdm import tqdm

from eigencontour_d2.data.training_shapes import on_first_rank

SAVING_SECONDS = 60
SAVING_SHARE = 0.01  # of the time, at most, so a large model is saved less often


class Schedule(HookBase):
    """Steps a scheduler of `steps` steps. With `minutes`, the clock says how far along it is."""

    def __init__(self, scheduler: Any, steps: int, minutes: float) -> None:
        self.scheduler, self.steps, self.seconds = scheduler, steps, 60 * minutes
        self.elapsed = 0.0  # in steps alone: not in set-up, saving or evaluation
        self.progress = 0.0

    def before_step(self) -> None:
        step = int(self.progress * self.steps) if self.seconds else self.trainer.iter
        self.scheduler.last_epoch = step - 1
        self.scheduler.step()
        self.trainer.storage.put_scalar("lr", self.scheduler.get_last_lr()[0], smoothing_hint=False)
        self.started = perf_counter()

    def after_step(self) -> None:
        trainer, duration = self.trainer, perf_counter() - self.started
        trainer.storage.put_scalar("time", duration)
        if trainer.iter > trainer.start_iter:  # the first step compiles and warms up
            self.elapsed += duration
        self.progress = on_first_rank(self._progress) if self.seconds else self._progress()
        if self.seconds:
            # Other hooks know the last step by `max_iter`.
            trainer.max_iter = trainer.iter + 1 if self.progress == 1 else sys.maxsize

    def state_dict(self) -> dict[str, float]:
        return {"elapsed": self.elapsed}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.elapsed = state["elapsed"]
        self.progress = self._progress()

    def _progress(self) -> float:
        return min(self.elapsed / self.seconds, 1) if self.seconds else (self.trainer.iter + 1) / self.steps


class ProgressBar(HookBase):
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def before_train(self) -> None:
        layout = {"bar_format": "{l_bar}{bar}| {elapsed}<{remaining}{postfix}", "desc": "training"}
        pace = {"mininterval": 0.5 if sys.stderr.isatty() else 10, "miniters": 1}
        self.bar = tqdm(total=1000, initial=int(1000 * self.schedule.progress), **layout, **pace)

    def after_step(self) -> None:
        loss = self.trainer.storage.history("total_loss").median(20)
        self.bar.set_postfix_str(f"step {self.trainer.iter + 1}, loss {loss:.2f}", refresh=False)
        self.bar.update(int(1000 * self.schedule.progress) - self.bar.n)

    def after_train(self) -> None:
        self.bar.close()


class Checkpoints(HookBase):
    """Saves every `period` steps, by the clock, and at the end. With `kept`, only that many stay."""

    def __init__(self, period: int, kept: int) -> None:
        self.period, self.kept = period, kept
        self.passing: Path | None = None  # one that only stands in until the next

    def before_train(self) -> None:
        self.due = perf_counter() + SAVING_SECONDS
        for path in Path(self.trainer.checkpointer.save_dir).glob(".partial-*"):  # of a killed run
            path.unlink()

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        is_periodic = self.period > 0 and done % self.period == 0
        if done >= self.trainer.max_iter:
            self.save("model_final", is_passing=False)
        elif is_periodic or perf_counter() > self.due:
            self.save(f"model_{self.trainer.iter:07d}", is_passing=not is_periodic)

    def save(self, name: str, is_passing: bool) -> None:
        started, folder = perf_counter(), Path(self.trainer.checkpointer.save_dir)
        self.trainer.checkpointer.save(name, iteration=self.trainer.iter)
        self.due = perf_counter() + max(SAVING_SECONDS, (perf_counter() - started) / SAVING_SHARE)
        if self.passing and self.passing.stem != name:
            self.passing.unlink(missing_ok=True)
        self.passing = folder / f"{name}.pth" if is_passing else None
        periodic = sorted(folder.glob(f"model_{'[0-9]' * 7}.pth"))
        for path in periodic[: -self.kept] if self.kept else []:
            path.unlink()
