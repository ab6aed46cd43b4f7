"""The counters of `torch.tpu.stats()` that are kept in Python."""

import threading

counts = {"uncaptured_calls": 0}
_lock = threading.Lock()


def bump(name: str) -> None:
    with _lock:
        counts[name] += 1
