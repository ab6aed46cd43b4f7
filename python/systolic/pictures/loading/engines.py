"""A pipeline that is made of the engines in a folder, as `systolic compile` wrote them."""

import contextlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import systolic
from systolic.errors import UserError, describe
from systolic.pictures.errors import RequestError
from systolic.pictures.loading.parts import check_tokenizers, class_of, has_weights, load_model, place

SUFFIX = ".engine"


def find(folder: Path | None, parts: dict[str, Any]) -> dict[str, Path]:
    """Returns the file of each part that is an engine."""
    files = {part: folder / f"{part}{SUFFIX}" for part in parts} if folder else {}
    return {part: file for part, file in files.items() if file.exists()}


@contextlib.contextmanager
def user_errors() -> Iterator[None]:
    """Reports an engine's errors as they stand, since they name the file or the input that is at fault."""
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(str(error).partition("\n")[0]) from error


def dtype_name(files: dict[str, Path]) -> str:
    """Returns the dtype of the first engine, a text encoder or the denoiser. Only the VAE's may differ from it."""
    from systolic.engine.module import Engine, read

    with user_errors():
        return str(Engine(read(files[min(files)], runs=False, verify=False)).dtype).removeprefix("torch.")


def _engine(part: str, file: Path) -> Any:
    """Loads an engine, and adds the attributes that pipelines expect of this part."""
    with user_errors():
        engine = systolic.load(file)
    run = engine.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        except ValueError as error:
            raise RequestError(f"{file} does not serve this size or count: {error}") from error

    engine.forward = forward
    if part == "vae":
        engine.decode = lambda z, return_dict, generator=None: engine(z.to(engine.dtype), return_dict=return_dict)
    if part == "unet":
        # Schedulers count time in integers or in floats, and --scheduler may bring the other kind.
        dtype = engine.inputs["timestep"].dtype
        engine.register_forward_pre_hook(lambda _, args: (args[0], args[1].to(dtype), *args[2:]))
        width = engine.config.projection_class_embeddings_input_dim
        engine.add_embedding = SimpleNamespace(linear_1=SimpleNamespace(in_features=width))
    return engine


def _other_part(folder: Path, part: str, entry: list[str], dtype: object) -> Any:
    if has_weights(entry):
        return load_model(place(folder, part), part, class_of(entry), dtype)
    return class_of(entry).from_pretrained(str(folder / part), local_files_only=True, trust_remote_code=False)


def load_pipeline(kind: Any, folder: Path, parts: dict[str, Any], index: dict[str, Any]) -> Any:
    given = {part: _engine(part, file) for part, file in find(folder, parts).items()}
    for part in parts.keys() - given.keys():
        if part in ("transformer", "unet", "vae") or part.startswith("text_encoder"):
            raise UserError(f"{folder} lacks {part}{SUFFIX}; run systolic compile again")
    dtype = given[min(given)].dtype
    try:
        for name in list(inspect.signature(kind.__init__).parameters)[1:]:
            if name in parts and name not in given:
                given[name] = _other_part(folder, name, parts[name], dtype)
            elif name not in parts and name in index and not isinstance(index[name], list):
                given[name] = index[name]
            elif name in index or name in kind._optional_components:
                given.setdefault(name, None)
        pipe = kind(**given)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"cannot load {folder}: {describe(error)}") from error
    check_tokenizers(pipe, folder)
    return pipe
