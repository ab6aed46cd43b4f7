"""Where a model's files come from: a folder, or the Hugging Face Hub."""

import functools
import json
import os
from collections.abc import Sequence
from http.client import responses
from pathlib import Path
from typing import Any

from systolic.errors import UserError, describe

INDEX = "model_index.json"
_WEIGHTS = ("diffusion_pytorch_model.safetensors", "model.safetensors", "diffusion_pytorch_model.bin")
_LOCAL_ENDINGS = ("/", ".safetensors", ".gguf", ".ckpt")


def _http_status(error: Exception) -> int | None:
    from huggingface_hub.errors import HfHubHTTPError

    answers = [each.response for each in (error, error.__cause__) if isinstance(each, HfHubHTTPError)]
    return answers[0].status_code if answers else None


class Source:
    """The files of one model. Nothing is downloaded until it is asked for."""

    def __init__(self, name: str) -> None:
        self.name = name
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        self.folder = path if name and path.is_dir() else None
        if path.is_file():
            raise UserError(f"{name} is a file; give a model's folder, or a name on the Hub")
        if not self.folder and (name.startswith(("/", ".", "~")) or name.endswith(_LOCAL_ENDINGS)):
            raise UserError(f"there is no folder {name}, and no such file")

    def file(self, filename: str) -> Path | None:
        """Returns the path of one of the model's files, or None if it has no such file."""
        path = self.folder / filename if self.folder else self._download(filename)
        return path if path and path.exists() else None

    def read(self, filename: str) -> dict[str, Any] | None:
        """Returns the content of one of the model's JSON files, or None if it has no such file."""
        path = self.file(filename)
        if path is None:
            return None
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read {filename} of {self.name}: {error}") from error
        if not isinstance(content, dict):
            raise UserError(f"cannot read {filename} of {self.name}: it is not a JSON object")
        return content

    def fetch(self, variant: str | None, without: Sequence[str] = ()) -> Path:
        """Returns a folder that holds the whole pipeline, though it may lack the weights of the parts in `without`."""
        from diffusers import DiffusionPipeline

        if self.folder:
            return self.folder
        try:
            given = dict.fromkeys(without)
            return Path(DiffusionPipeline.download(self.name, variant=variant, local_files_only=self._offline, **given))
        except OSError as error:
            raise UserError(self._explain(error)) from error

    def fetch_model(self, subfolder: str) -> Path:
        """Returns a folder that holds one model's configuration and weights. Unsharded weights are fetched alone."""
        from huggingface_hub import snapshot_download

        if self.folder:
            return self.folder / subfolder
        prefix = f"{subfolder}/" if subfolder else ""
        for name in _WEIGHTS:
            if weights := self.file(prefix + name):
                return weights.parent
        try:
            patterns = [f"{prefix}*.json", f"{prefix}*-of-*.safetensors"]
            return Path(
                snapshot_download(self.name, allow_patterns=patterns, local_files_only=self._offline), subfolder
            )
        except OSError as error:
            raise UserError(self._explain(error)) from error

    @functools.cached_property
    def _offline(self) -> bool:
        """The Hub is asked once whether it answers, since its client retries each request for half a minute."""
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

        try:
            get_hf_file_metadata(hf_hub_url(self.name, INDEX), timeout=15)
        except Exception as error:
            return not isinstance(error, errors.HfHubHTTPError)
        return False

    def _download(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        try:
            with disable_progress_bars():
                return Path(hf_hub_download(self.name, filename, local_files_only=self._offline))
        except (OSError, errors.HFValidationError) as error:
            # A mirror of the Hub may answer with a bare 404, which says no more than that this file is missing.
            if _http_status(error) == 404 and not isinstance(error, errors.RepositoryNotFoundError):
                return None
            if self._offline and filename != INDEX:  # `fetch` finds out whether the cached model is complete.
                return None
            raise UserError(self._explain(error)) from error

    def _explain(self, error: Exception) -> str:
        from huggingface_hub import constants, errors

        if isinstance(error, errors.GatedRepoError):
            return f"{self.name} is gated: ask for access at {constants.ENDPOINT}/{self.name}, then run `hf auth login`"
        if isinstance(error, errors.HFValidationError):
            return f"{self.name!r} is neither a folder nor a name on the Hub such as google/ddpm-cifar10-32"
        if isinstance(error, errors.RepositoryNotFoundError):
            return f"there is no folder or Hub model {self.name} (for a private model, run `hf auth login`)"
        if status := _http_status(error):
            return f"cannot download {self.name}: the Hub answered {status} {responses.get(status, '')}"
        if isinstance(error, errors.LocalEntryNotFoundError):
            why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the Hub cannot be reached"
            return f"cannot download {self.name}: {why}, and the model is not in the cache"
        return f"cannot download {self.name}: {describe(error)}"
