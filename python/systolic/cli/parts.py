"""Loading one part of a pipeline. The libraries make up what its files lack, which is refused here."""

from pathlib import Path
from typing import Any

from systolic.cli.messages import CommandError


def class_of(entry: list[str]) -> Any:
    """The one that an entry of model_index.json names, or None."""
    import diffusers
    import transformers

    library, name = entry
    home = {"diffusers": diffusers, "transformers": transformers}.get(library) or getattr(diffusers.pipelines, library)
    return getattr(home, name, None)


def has_weights(entry: list[str]) -> bool:
    """Old indices name processors that Transformers has renamed, and those are left to Diffusers."""
    import torch

    return issubclass(class_of(entry) or object, torch.nn.Module)


def place(folder: Path, part: str) -> Path:
    """The oldest pipelines keep all their files in one folder."""
    return folder / part if (folder / part).is_dir() else folder


def weight_files(folder: Path, part: str, variant: str | None = None) -> list[Path]:
    """All of them, or those of a variant."""
    files = [file for file in place(folder, part).iterdir() if file.suffix in (".safetensors", ".bin")]
    marks = (f".{variant}.", f".{variant}-")
    return [file for file in files if variant is None or any(mark in file.name for mark in marks)]


def load_model(folder: Path, part: str, entry: list[str], variant: str | None = None, **options: Any) -> Any:
    """A part that lacks the variant is read from its plain files, as a pipeline would read it."""
    if not (place(folder, part) / "config.json").exists():
        raise CommandError(f"{folder} has no config.json for its {part}")
    variant = variant if weight_files(folder, part, variant) else None
    model, report = class_of(entry).from_pretrained(
        str(place(folder, part)), variant=variant, output_loading_info=True, local_files_only=True, **options
    )
    # Diffusers believes the index of the shards, and leaves on the meta device what they turn out not to have.
    unread = [name for name, tensor in model.state_dict().items() if tensor.is_meta]
    if missing := sorted({*report["missing_keys"], *unread}):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise CommandError(f"{folder} lacks weights of its {part}: {missing[0]}{more}")
    return model


def copy_mapped_weights(pipe: Any) -> None:
    """For weights that wait on the CPU. They would change with their files, or end the process if those shrank."""
    import torch

    for model in pipe.components.values():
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
            raise CommandError(f"{folder} has no vocabulary for its {part}, such as {files[0]}")
