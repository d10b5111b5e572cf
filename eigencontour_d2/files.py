"""Atomic outputs, versioned archives, and users' text in file names and spreadsheets."""

import csv
import gc
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from eigencontour_d2.errors import InputError, check_version
from eigencontour_d2.limits import MAX_ARCHIVE_BYTES

PathLike = str | os.PathLike[str]
LOCK = ".eigencontour.lock"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` only if the block finishes."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not an ordinary file; name a file to write")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".partial-{os.getpid()}-{target.name[-100:]}")
    try:
        yield scratch
        with scratch.open("rb+") as stream:
            os.fsync(stream.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def locked(folder: PathLike) -> Iterator[None]:
    """Keep other jobs out of an output folder. The system frees the lock if this process dies."""
    from filelock import FileLock, Timeout

    is_new = not Path(folder).exists()
    Path(folder).mkdir(parents=True, exist_ok=True)
    lock = FileLock(Path(folder).resolve() / LOCK, timeout=0, is_singleton=True)  # so one job may lock twice
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another job is writing into {folder}; wait for it, or choose another folder"
        ) from None
    try:
        yield
    finally:
        lock.release()
        # A refused job leaves nothing.
        if is_new and all(path.name == LOCK for path in Path(folder).iterdir()):
            shutil.rmtree(folder)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: PathLike, content: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False))


class JsonList:
    """A long list that is written a batch at a time: alone, or as the value of `key` beside a header's."""

    def __init__(self, stream: IO[str], header: Mapping[str, Any] | None = None, key: str = "") -> None:
        self.stream = stream
        stream.write("[" if header is None else json.dumps({**header, key: []})[:-2])
        self.closing, self.start = "]" if header is None else "]}", stream.tell()

    def extend(self, batch: list[Any]) -> None:
        if batch:
            self.stream.write(",\n" if self.stream.tell() > self.start else "")
            self.stream.write(json.dumps(batch, allow_nan=False, separators=(",", ":"))[1:-1])

    def close(self) -> None:
        self.stream.write(self.closing)


@contextmanager
def json_list_writer(
    path: Path, header: Mapping[str, Any] | None = None, key: str = ""
) -> Iterator[Callable[[list[Any]], None]]:
    """It writes in place, so `path` should be in a staged folder, or come from `replacing`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as stream:
        entries = JsonList(stream, header, key)
        yield entries.extend
        entries.close()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsing makes millions of objects and no cycles; scanning them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} has another text encoding (at byte {error.start:,}); save it as UTF-8"
        ) from None


def read_text(path: Path) -> str:
    with _reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: PathLike, **options: Any) -> Any:
    try:
        with _reading(path):
            return json.loads(Path(path).read_bytes(), **options)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def refuse_overwriting(output: PathLike, *inputs: PathLike) -> None:
    for source in map(Path, inputs):
        if Path(output).exists() and source.exists() and source.samefile(output):
            raise InputError(f"{output} is also an input; write the result elsewhere")


def check_folder(folder: PathLike, names: Iterable[str] = (), *inputs: PathLike) -> None:
    """Before any long work: the files can be written there, and would replace no input."""
    nearest = next(path for path in (Path(folder), *Path(folder).absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder to write in")
    for name in names:
        refuse_overwriting(Path(folder, name), *inputs)


def csv_cell(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe leads."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def write_csv(path: PathLike, rows: Iterable[Sequence[Any]]) -> None:
    """As UTF-8. Excel needs a byte-order mark to know it, which plain ASCII does without."""
    with tempfile.TemporaryFile("w+", newline="", encoding="utf-8", errors="replace") as table:
        csv.writer(table).writerows([csv_cell(value) for value in row] for row in rows)
        table.seek(0)
        encoding = "utf-8" if all(line.isascii() for line in table) else "utf-8-sig"
        table.seek(0)
        with replacing(path) as scratch, scratch.open("w", newline="", encoding=encoding) as target:
            shutil.copyfileobj(table, target)


def safe_name(text: str) -> str:
    """A file name made from users' text, which cannot leave its folder."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._")[-60:] or "unnamed"


def save_archive(path: PathLike, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Write an `.npz` file that records what it holds and its format version."""
    with replacing(path) as scratch, scratch.open("wb") as stream:
        np.savez(stream, allow_pickle=False, format=kind, version=version, **arrays)


def load_archive(path: PathLike, kinds: Sequence[str], version: int) -> dict[str, np.ndarray]:
    """Read a file from `save_archive` that holds one of `kinds`, at `version` or older."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_ARCHIVE_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        found_kind, found_version = str(arrays["format"]), int(arrays["version"])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ValueError, TypeError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a {kinds[0]} file from eigencontour: {error}") from None
    if found_kind not in kinds:
        raise InputError(f"{path} is a {found_kind} file, not a {kinds[0]} file")
    check_version(path, found_version, version)
    return arrays
