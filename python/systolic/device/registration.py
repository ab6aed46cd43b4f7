"""Registers the device with PyTorch. That opens no plugin and starts no thread."""

import atexit
import importlib
import os
import sys
import threading
import time

from systolic import binding
from systolic.device import NAME

_UNNAMED = "privateuseone"
_GRACE_SECONDS = 0.3

_failure: str | None = None  # why registering stopped half way, which cannot be undone


class _LastAtExit:
    """Gets daemon threads out of the device, once no exit handler is left that could wait for their work.

    Handlers run newest first, so older ones follow this one. But `atexit` releases its handlers only when all have run,
    and does so before the interpreter stops its threads.
    """

    exiting = False  # `atexit._clear` releases handlers too, and runs none

    def __call__(self) -> None:
        self.exiting = True

    def __del__(self) -> None:
        if not self.exiting:
            return
        from systolic import _C

        if not _C.dismiss_threads():
            return
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threading.enumerate():
            while thread.daemon and not isinstance(thread, threading._DummyThread) and thread.is_alive():
                if _C.is_compiling() and not _C.is_forked():
                    deadline = time.monotonic() + _GRACE_SECONDS
                if time.monotonic() > deadline:
                    break
                thread.join(_GRACE_SECONDS / 30)


def register(*, defer_to_gpu: bool = False) -> None:
    """Make "tpu" a device, once. With `defer_to_gpu`, do nothing on a machine that has a GPU and no TPU."""
    global _failure  # noqa: PLW0603
    import torch

    from systolic.adapters import torch_private

    taken_by = torch_private.added_device_name()
    if taken_by == NAME and sys.modules.get(f"torch.{NAME}") is sys.modules.get("systolic.device.tpu", False):
        return
    if _failure:
        raise ImportError(_failure)
    if taken_by != _UNNAMED:
        raise ImportError(f"PyTorch has room for one added device, and another package has registered {taken_by!r}")
    binding.load()

    from torch.utils import backend_registration

    from systolic import _C, adapters, schemas
    from systolic.device import tpu
    from systolic.device.tpu import modes

    host = binding.native_folder() / "libsystolic_host.so"
    _C.configure([os.fsencode(entry) for entry in sys.path if entry], os.fsencode(host))
    # The added device becomes PyTorch's accelerator, which would take that role away from the GPU.
    if defer_to_gpu and not _C.tpu_chip_count() and (torch.cuda.device_count() or torch.xpu.device_count()):
        return
    for module in ("op", "gguf"):  # Each defines an op that the table of lowerings has.
        importlib.import_module(f"systolic.quantization.{module}")
    _C.set_changed_ops(schemas.changed())
    backend_registration.rename_privateuse1_backend(NAME)
    try:
        _C.register()
    except RuntimeError as error:
        _failure = f"Systolic could not register its kernels with PyTorch {torch.__version__}: {error}"
        raise ImportError(_failure) from error
    atexit.register(_LastAtExit())
    torch_private.register_device_module(NAME, tpu)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    adapters.install()
    modes.choose_from_environment()
    if torch.distributed.is_available():
        from systolic.distributed import backend

        backend.register()
