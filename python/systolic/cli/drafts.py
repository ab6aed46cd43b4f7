"""Writes files so that they replace earlier ones only when all are complete, and leaves no partial file behind.

A draft is a hidden folder beside the files, which its process keeps locked. An error or a signal removes it. If the
process is killed outright, the next draft in that folder does.
"""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import signal
import socket
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

_ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_PREFIX = ".systolic-draft-"
_DAY = 86_400
# A draft holds the new files, the old ones that they have displaced, and a journal while the files are moving.
_NEW, _OLD, _JOURNAL = "new", "old", "journal"


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # No other thread may set a handler.
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    heeded = [number for number in _ENDINGS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    pending: list[int] = []
    try:
        with _handling(heeded, lambda number, _: pending.append(number)):
            yield
    finally:
        for number in pending:
            signal.raise_signal(number)


@contextlib.contextmanager
def _cleanups() -> Iterator[contextlib.ExitStack]:
    """Yields a stack that is unwound even by a signal that ends the process.

    The handler unwinds it directly, since other code could catch an exception that was raised for the signal.
    """
    stack = contextlib.ExitStack()

    def unwind() -> None:
        with _signals_deferred():
            stack.close()

    def die(number: int, _: object) -> None:
        try:
            unwind()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        raise SystemExit(128 + number)  # The first process of a container outlives its own signal.

    with _handling([number for number in _ENDINGS if signal.getsignal(number) is signal.SIG_DFL], die):
        try:
            yield stack
        finally:
            unwind()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _own_prefix() -> str:
    return f"{_PREFIX}{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    """Moves those of the files that `source` has and `target` lacks."""
    for name in names:
        if os.path.lexists(source / name) and not os.path.lexists(target / name):
            (source / name).rename(target / name)


def _discard(draft: Path) -> None:
    """Removes a draft, after undoing a replacement that stopped half way.

    If that cannot be undone the draft stays, since it holds the old files.
    """
    with contextlib.suppress(OSError):
        if (draft / _JOURNAL).exists():
            obsolete, names = json.loads((draft / _JOURNAL).read_bytes())
            _move(reversed(names), draft.parent, draft / _NEW)
            _move([*obsolete, *names], draft / _OLD, draft.parent)
            (draft / _JOURNAL).unlink()
        shutil.rmtree(draft)


def _sweep(folder: Path) -> None:
    """Discards the drafts of processes that were killed. Another host's lock may not show here, so it gets a day."""
    for draft in folder.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _opened(draft) as descriptor:
            status = os.fstat(descriptor)
            if status.st_uid == os.geteuid() and (
                draft.name.startswith(_own_prefix()) or time.time() - status.st_mtime > _DAY
            ):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _discard(draft)


def _create(folder: Path, cleanups: contextlib.ExitStack) -> Path:
    while True:
        draft = folder / f"{_own_prefix()}{secrets.token_hex(8)}"
        draft.mkdir(mode=0o700)
        cleanups.callback(_discard, draft)
        with contextlib.suppress(FileNotFoundError):  # Until it is locked, another process may sweep it away.
            descriptor = cleanups.enter_context(_opened(draft))
            with contextlib.suppress(OSError):  # Some file systems have no locks, and there nobody sweeps.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            (draft / _NEW).mkdir()
            return draft


def _publish(draft: Path, index: str | None, obsolete: Sequence[str]) -> None:
    folder, new, old = draft.parent, draft / _NEW, draft / _OLD
    names = sorted((path.name for path in new.iterdir()), key=lambda name: name == index)
    if index is None:
        for name in names:
            (new / name).replace(folder / name)
        return
    old.mkdir()
    (old / _JOURNAL).write_text(json.dumps([obsolete, names]))
    (old / _JOURNAL).rename(draft / _JOURNAL)
    _move([*reversed(names), *obsolete], folder, old)
    _move(names, new, folder)
    (draft / _JOURNAL).unlink()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def draft_in(
    folder: Path, *, create: bool = False, index: str | None = None, obsolete: Sequence[str] = ()
) -> Iterator[Path]:
    """Yields an empty folder. If the block succeeds, what it has written there replaces the same names in `folder`.

    Given the name of an `index` among them, they replace those and the `obsolete` ones all or not at all, and `folder`
    has no index while it holds some of each. A `folder` that had to be created goes again if it stays empty.
    """
    _sweep(folder)
    with _cleanups() as cleanups:
        with _signals_deferred():
            if create:
                for each in [*reversed(folder.parents), folder]:
                    if not os.path.lexists(each):
                        cleanups.callback(_remove_if_empty, each)
                folder.mkdir(parents=True, exist_ok=True)
            draft = _create(folder, cleanups)
        yield draft / _NEW
        for file in filter(Path.is_file, (draft / _NEW).rglob("*")):
            with _opened(file) as descriptor:
                os.fsync(descriptor)
        with _signals_deferred():
            _publish(draft, index, obsolete)
