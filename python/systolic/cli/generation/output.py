"""The files that `systolic generate` writes. Each appears in one step, once it is complete."""

from __future__ import annotations

import contextlib
import errno
import itertools
import json
import math
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from systolic.cli.drafts import draft_in
from systolic.errors import UserError
from systolic.pictures import formats, images
from systolic.pictures.request import Picture, Size

if TYPE_CHECKING:
    from PIL.Image import Image

_NUMBER = re.compile(r"\{n(?::0(\d)d?)?\}")  # This is {n}, or {n:03} for at least three digits.
_MOST_IN_A_GRID = 1024


@contextlib.contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields where to write a file that then takes the place and the permissions of the one at `path`."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "It is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with draft_in(target.parent) as draft:
        yield draft / target.name
        if target.exists() and (draft / target.name).exists():
            shutil.copymode(target, draft / target.name)


def _write_beside(path: Path, data: bytes) -> Path:
    """Writes to the first free name among out.png, out-2.png and so on, even while other commands do the same."""
    with draft_in(path.parent) as draft:
        (draft / path.name).write_bytes(data)
        for number in itertools.count(1):
            free = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
            with contextlib.suppress(FileExistsError):
                free.touch(exist_ok=False)
                break
        (draft / path.name).rename(draft / free.name)
    return free


def _grid_shape(count: int) -> tuple[int, int]:
    """Returns the columns and rows of a grid that is as nearly square as it can be."""
    columns = math.ceil(math.sqrt(count))
    return columns, math.ceil(count / columns)


def _grid(cells: Sequence[Image], enlarge: int) -> Image:
    import PIL.Image

    columns, rows = _grid_shape(len(cells))
    size = Size(*(side * enlarge for side in cells[0].size))
    grid = PIL.Image.new(cells[0].mode, (columns * size.width, rows * size.height))
    for i, cell in enumerate(cells):
        row, column = divmod(i, columns)
        grid.paste(images.resized(cell, size), (column * size.width, row * size.height))
    return grid


def arrange(pictures: Sequence[Picture], seeds: int, enlarge: int) -> Picture:
    """Joins the pictures in one grid, each of them enlarged. They come prompt by prompt, with so many seeds each."""
    settings = pictures[0].settings | {"enlarge": str(enlarge)}
    if "seed" in settings:
        settings["seed"] = ",".join(each.settings["seed"] for each in pictures[:seeds])
    if len(pictures) > seeds and settings.pop("prompt", None) is not None:
        settings["prompts"] = json.dumps([each.settings["prompt"] for each in pictures[::seeds]], ensure_ascii=False)
    return Picture([_grid(cells, enlarge) for cells in zip(*(each.frames for each in pictures), strict=True)], settings)


class Output:
    """Where the pictures go: each to a numbered file, or all to one grid."""

    def __init__(self, path: Path | None, count: int) -> None:
        """Checks that the files for so many pictures can be written. Without a path, no file is ever replaced."""
        self._path, self._count, self._is_named = path or Path("out.png"), count, path is not None
        self.is_numbered = bool(_NUMBER.search(str(self._path)))
        if self._path.suffix.lower() not in formats.EXTENSIONS:
            raise UserError(f"cannot write {path}: its name must end in {', '.join(formats.EXTENSIONS)}")
        if count > _MOST_IN_A_GRID and not self.is_numbered:
            raise UserError(f"a grid holds at most {_MOST_IN_A_GRID} pictures, not {count}: put {{n}} in --output")
        # One file is tried in each folder, and so is every file that would be replaced.
        paths = [self._numbered(number) for number in range(count if self.is_numbered else 1, 0, -1)]
        for each in {*{each.parent: each for each in paths}.values(), *filter(os.path.lexists, paths)}:
            with _naming_errors(each), _replacing(each) if self._is_named else draft_in(each.parent):
                pass

    def _numbered(self, number: int) -> Path:
        return Path(_NUMBER.sub(lambda match: str(number).zfill(int(match[1] or 1)), str(self._path)))

    @property
    def _format(self) -> str:
        return formats.EXTENSIONS[self._path.suffix.lower()]

    def expect(self, size: Size, is_video: bool) -> None:
        """Refuses a format that cannot hold the result, before any time is spent on it."""
        if is_video and not self._is_named:
            self._path = self._path.with_suffix(".mp4")
        if self._format == "mp4" and not is_video:
            raise UserError(f"cannot write {self._path}: this model makes still pictures")
        columns, rows = _grid_shape(1 if self.is_numbered else self._count)
        formats.check(self._format, Size(columns * size.width, rows * size.height), is_video)

    def write(self, picture: Picture, number: int = 1) -> Path:
        path = self._numbered(number)
        with _naming_errors(path):
            data = formats.encode(picture, self._format)
            if not self._is_named:
                return _write_beside(path, data)
            with _replacing(path) as draft:
                draft.write_bytes(data)
        return path
