"""Registers the device with PyTorch. That opens no plugin and starts no thread."""

import atexit
import importlib.util
import os
import sys
import threading
import time
import warnings
from pathlib import Path

NAME = "tpu"
_UNNAMED = "privateuseone"
_GRACE_SECONDS = 0.3


def _native_folder() -> Path:
    """Where the compiled parts are. In an editable install that is not beside this file."""
    spec = importlib.util.find_spec("systolic._C")
    if spec is None or spec.origin is None:
        raise ImportError("Systolic's compiled parts are missing; install it with pip")
    return Path(spec.origin).parent


def _check_release(folder: Path, running: str) -> None:
    built = (folder / "torch-version.txt").read_text().strip()
    if built.partition("+")[0] != running.partition("+")[0]:
        raise ImportError(
            f"Systolic was built for PyTorch {built}, but this is {running}. Rebuild it from its source folder with "
            "'pip install scikit-build-core xla-cpu-pjrt && pip install --no-build-isolation --no-deps .'"
        )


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
    import torch

    from systolic.adapters import torch_private

    taken_by = torch_private.added_device_name()
    if taken_by == NAME and sys.modules.get(f"torch.{NAME}") is sys.modules.get("systolic.device", False):
        return
    if taken_by != _UNNAMED:
        raise ImportError(f"PyTorch has room for one added device, and another package has registered {taken_by!r}")
    folder = _native_folder()
    _check_release(folder, torch.__version__)

    from torch.utils import backend_registration

    from systolic import _C, adapters, device, modes

    _C.configure([os.fsencode(entry) for entry in sys.path if entry], os.fsencode(folder / "libsystolic_host.so"))
    # The added device becomes PyTorch's accelerator, which would take that role away from the GPU.
    if defer_to_gpu and not _C.tpu_chip_count() and (torch.cuda.device_count() or torch.xpu.device_count()):
        return
    backend_registration.rename_privateuse1_backend(NAME)
    _C.register()
    atexit.register(_LastAtExit())
    torch_private.register_device_module(NAME, device)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    adapters.install()
    modes.choose_from_environment()
    if torch.distributed.is_available():
        from systolic import distributed

        distributed.register()


def autoload() -> None:
    """The entry point that `import torch` calls. It must not raise, or PyTorch could not be imported at all."""
    try:
        register(defer_to_gpu=not os.environ.get("SYSTOLIC_PLUGIN"))
    except Exception as error:
        message = f'The "{NAME}" device is not available: {error}'
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        except RuntimeWarning:  # warnings are errors in this process
            print(message, file=sys.stderr)
