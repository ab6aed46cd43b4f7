"""Systolic gives PyTorch a "tpu" device. Importing torch registers it; this package does not import torch itself."""


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib.metadata import version

    return version(__name__)
