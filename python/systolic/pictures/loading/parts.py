"""Loads one part of a pipeline. The libraries would invent whatever its files lack, so that is refused here."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from systolic.errors import UserError
from systolic.pictures.loading import int8, streaming


def class_of(entry: list[str]) -> Any:
    """Returns the class that an entry of model_index.json names, or None."""
    import diffusers
    import transformers

    library, name = entry
    module = {"diffusers": diffusers, "transformers": transformers}.get(library) or getattr(
        diffusers.pipelines, library
    )
    return getattr(module, name, None)


def has_weights(entry: list[str]) -> bool:
    """Tells whether the entry is a model. Old indices name processors that have been renamed, which are not."""
    import torch

    return issubclass(class_of(entry) or object, torch.nn.Module)


def place(folder: Path, part: str) -> Path:
    """Returns the folder of one part. The oldest pipelines keep the files of all their parts together."""
    return folder / part if (folder / part).is_dir() else folder


def weight_files(folder: Path, variant: str | None = None) -> list[Path]:
    """Returns all the weight files in a part's folder, or those of one variant."""
    files = [file for file in folder.iterdir() if file.suffix in (".safetensors", ".bin")]
    marks = (f".{variant}.", f".{variant}-")
    return [file for file in files if variant is None or any(mark in file.name for mark in marks)]


def check_complete(model: Any, source: object, part: str, missing: Iterable[str] = ()) -> None:
    """The libraries leave on the meta device whatever the files turned out not to have."""
    unread = [name for name, tensor in model.state_dict().items() if tensor.is_meta]
    if lacking := sorted({*missing, *unread}):
        more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
        raise UserError(f"{source} lacks weights of its {part}: {lacking[0]}{more}")


def load_model(
    folder: Path,
    part: str,
    kind: Any,
    dtype: Any,
    device: str = "cpu",
    variant: str | None = None,
    *,
    quantize: bool = False,
    **options: Any,
) -> Any:
    """Loads the model in a part's folder. One that lacks the variant is read from its plain files."""
    if not (folder / "config.json").exists():
        raise UserError(f"{folder} has no config.json for its {part}")
    variant = variant if weight_files(folder, variant) else None
    if quantize and (quantised := int8.load_folder(kind, folder, variant, dtype, device, options)):
        return quantised
    if (
        device != "cpu"
        and not options
        and not quantize
        and (streamed := streaming.load(kind, folder, variant, dtype, device))
    ):
        return streamed
    model, report = kind.from_pretrained(
        str(folder), variant=variant, dtype=dtype, output_loading_info=True, local_files_only=True, **options
    )
    check_complete(model, folder, part, report["missing_keys"])
    if quantize:
        int8.quantize_rest(model)
    return model if options else model.to(device)


def copy_mapped_weights(models: Iterable[Any]) -> None:
    """Copies the weights that wait on the CPU. While they are mapped, a file that shrinks would end the process."""
    import torch

    for model in models:
        for tensor in [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []:
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.untyped_storage().resizable():
                tensor.data = tensor.data.clone()


def check_tokenizers(pipe: Any, folder: Path) -> None:
    """Without its files a tokenizer has only its special tokens, and reads every prompt as unknown ones."""
    for part, component in pipe.components.items():
        if not hasattr(component, "get_vocab"):
            continue
        files = list(component.vocab_files_names.values())
        if files and not any((place(folder, part) / name).exists() for name in [*files, "tokenizer.json"]):
            raise UserError(f"{folder} has no vocabulary for its {part}, such as {files[0]}")
