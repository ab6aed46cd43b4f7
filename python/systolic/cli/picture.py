"""The PNG file that `systolic generate` writes."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from systolic.cli.drafts import draft_in
from systolic.cli.messages import CommandError

if TYPE_CHECKING:
    from PIL.Image import Image


@contextlib.contextmanager
def _draft_of(output: Path) -> Iterator[Path]:
    """Where to write a file that takes the place and the permissions of the one that `output` stands for."""
    try:
        target = Path(os.path.realpath(output))
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "It is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        with draft_in(target.parent) as draft:
            yield draft / target.name
            if target.exists() and (draft / target.name).exists():
                shutil.copymode(target, draft / target.name)
    except OSError as error:
        raise CommandError(f"cannot write {output}: {error.strerror or error}") from error


def check_writable(output: Path) -> None:
    if output.suffix.lower() != ".png":
        raise CommandError(f"cannot write {output}: the picture is a PNG, so its name must end in .png")
    with _draft_of(output):
        pass


def arrange(images: Sequence[Image], enlarge: int) -> Image:
    """The images in one grid, as nearly square as it can be, each of them enlarged."""
    import PIL.Image

    columns = math.ceil(math.sqrt(len(images)))
    width, height = (side * enlarge for side in images[0].size)
    grid = PIL.Image.new(images[0].mode, (columns * width, math.ceil(len(images) / columns) * height))
    for i, image in enumerate(images):
        row, column = divmod(i, columns)
        grid.paste(image.resize((width, height), PIL.Image.Resampling.LANCZOS), (column * width, row * height))
    return grid


def write(output: Path, image: Image, settings: Mapping[str, object]) -> None:
    """Replaces `output` in one step, with a text chunk for each setting."""
    from PIL.PngImagePlugin import PngInfo

    chunks = PngInfo()
    for key, value in settings.items():
        chunks.add_text(key, str(value).encode(errors="replace").decode())  # A folder's name may be any bytes.
    with _draft_of(output) as draft, draft.open("wb") as file:
        image.save(file, "PNG", pnginfo=chunks)
