"""Finding files: below folders, and by the names that other tools give them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike

TIFF_SUFFIXES = (".tif", ".tiff", ".tf8", ".btf", ".svs", ".qptiff", ".lsm")
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".avif", ".gif", ".pgm", ".ppm", ".jp2")
IMAGE_SUFFIXES = frozenset(PHOTO_SUFFIXES + TIFF_SUFFIXES)
# Label Studio's addresses: a local file, and an upload, whose name may have been given a random prefix.
_SERVED = re.compile(r"^.*/data/(?:local-files/?\?d=|upload/\d+/)")
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")


def files_below(folder: Path, is_left_out: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """All but hidden ones. Linked folders are followed, each once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        paths = sorted((Path(parent, name) for name in folders if name[0] != "."), key=Path.is_symlink)
        folders.clear()
        for path in paths:
            if path.resolve() not in seen and not is_left_out(path):
                seen.add(path.resolve())
                folders.append(path.name)
        yield from (Path(parent, name) for name in names if name[0] != ".")


def find_images(inputs: Iterable[PathLike]) -> list[Path]:
    """The files named, and the images below each folder named."""
    return find_files(inputs, IMAGE_SUFFIXES)[0]


def find_files(
    inputs: Iterable[PathLike],
    suffixes: frozenset[str],
    is_left_out: Callable[[Path], bool] = lambda _: False,
) -> tuple[list[Path], list[Path]]:
    """The files named, with those below each folder named that have such a suffix; and the others there."""
    found: list[Path] = []
    others: list[Path] = []
    for path in map(Path, inputs):
        if path.is_dir():
            for file in sorted(files_below(path, is_left_out)):
                (found if file.suffix.lower() in suffixes else others).append(file)
        elif path.exists():
            found.append(path)
        else:
            raise InputError(f"{path}: no such file or folder")
    return list(dict.fromkeys(found)), others


def name_parts(name: str) -> list[str]:
    """A path's parts from the last to the first, spelled alike on every system."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return [part for part in reversed(parts) if part not in ("", ".", "..")] or [""]


def spellings(name: str) -> list[str]:
    """The name, and then what it may stand for if it is a web address."""
    path = unquote(_SERVED.sub("", name).partition("?")[0]).replace("\\", "/")
    paths = [name, path, _UPLOAD_PREFIX.sub("", path)]
    if _SERVED.match(name):  # an export puts the server's folders into one
        paths.append(path.rpartition("/")[2])
    return list(dict.fromkeys(paths))


class NameIndex:
    """Matches paths that may come from another machine, system or folder."""

    def __init__(self, names: Sequence[str]) -> None:
        self._by_base_name: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        for index, name in enumerate(names):
            for parts in map(name_parts, spellings(name)):
                self._by_base_name[parts[0]].append((index, parts))

    def matches(self, name: str) -> list[int]:
        """The indices of the names that agree with this one in the most parts."""
        for wanted in map(name_parts, spellings(name)):
            matches: dict[tuple[int, bool], set[int]] = defaultdict(set)
            for index, parts in self._by_base_name.get(wanted[0], []):
                shared = min(len(parts), len(wanted))
                if parts[:shared] == wanted[:shared]:
                    matches[shared, parts == wanted].add(index)
            if matches:
                return sorted(matches[max(matches)])
        return []
