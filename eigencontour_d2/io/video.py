"""A video's frames under their own numbers, also past damage; and frames to a video."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from eigencontour_d2.errors import InputError

COUNTED_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi")  # these list their frames; others give only a duration
VIDEO_SUFFIXES = frozenset([*COUNTED_SUFFIXES, ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".flv"])
MAX_FAILURES = 1000  # in a row; the end of a video looks like damage
USUAL_RATE, MAX_RATE = 25, 1000  # frames a second
SLACK_SECONDS = 1.0  # sound may go on after the last frame


def video_of(frame_name: str) -> Path | None:
    """The file, if this names a frame of a video, as `clip.mp4#7` does."""
    path = Path(frame_name.rpartition("#")[0])
    return (
        path if path.suffix.lower() in VIDEO_SUFFIXES and frame_name.rpartition("#")[2].isdecimal() else None
    )


class Film:
    """An MP4 file at the frame rate of the video that it is drawn from."""

    def __init__(self, path: Path, source: Path, size: tuple[int, int]) -> None:
        """`size` is the width and height."""
        rate = cv2.VideoCapture(str(source.absolute())).get(cv2.CAP_PROP_FPS)
        rate = rate if 0 < rate <= MAX_RATE else USUAL_RATE
        self.source, self.size = source, (size[0] // 2 * 2, size[1] // 2 * 2)  # the codec wants even sides
        path.parent.mkdir(exist_ok=True)
        # MPEG-4 is the one that every build of OpenCV can write.
        self.writer = cv2.VideoWriter(str(path.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), rate, self.size)
        if not self.writer.isOpened():
            raise OSError(f"OpenCV cannot write a video of {size[0]} x {size[1]} pixels")

    def add(self, pixels: np.ndarray) -> None:
        self.writer.write(cv2.cvtColor(cv2.resize(pixels, self.size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self.writer.release()


def video_frames(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Each readable frame's number and RGB pixels. After the last, `InputError` names any that were lost."""
    video = cv2.VideoCapture(str(path.absolute()))
    listed, rate = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), video.get(cv2.CAP_PROP_FPS)
    lost: list[int] = []
    end, seconds = 0, 0.0  # past the last good frame
    for number in count():
        is_read, pixels = video.read()
        if is_read:
            lost += range(end, number)
            end, seconds = number + 1, video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield number, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        elif number - end >= MAX_FAILURES:
            break
    if end == 0:
        raise InputError(f"{path} is not a video that OpenCV can read")
    faults = [f"{len(lost)} of its frames could not be read, first frame {lost[0]}"] if lost else []
    # Frames that were dropped in recording are listed too, so the clock must agree.
    slack = 2 / rate if path.suffix.lower() in COUNTED_SUFFIXES and rate > 0 else SLACK_SECONDS
    if end < listed and rate > 0 and seconds + slack < listed / rate:
        faults.append(f"it lists {listed} frames, but ends after {end}")
    if faults:
        raise InputError(f"{path} is damaged: {', and '.join(faults)}")
