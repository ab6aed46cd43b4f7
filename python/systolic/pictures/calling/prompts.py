"""Pipelines cut a long prompt short. Here it is read in windows where the model allows that, and refused elsewhere."""

import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

from systolic.pictures.errors import RequestError
from systolic.pictures.loading.model import parameters_of
from systolic.requirements import DEVICE

_TEXTS = ("prompt", "negative_prompt")
# The `encode_prompt` of Stable Diffusion gives the first two of these, and that of SDXL gives all four.
_EMBEDDINGS = ("prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "negative_pooled_prompt_embeds")
_TEMPLATE_TOKENS = 8  # A chat template puts about this many around a message.


def _tokenizers(pipe: Any) -> list[Any]:
    """Returns the tokenizers that have an encoder. A processor stands for the tokenizer in it."""
    parts = pipe.components
    return [
        getattr(part, "tokenizer", part)
        for name, part in parts.items()
        if name.startswith("tokenizer") and None not in (part, parts.get(name.replace("tokenizer", "text_encoder")))
    ]


def _excess(pipe: Any, text: str) -> int:
    """Returns the number of tokens by which the text is too long for the encoder that has most room for it."""
    parameters = parameters_of(pipe.__class__)

    def over(tokenizer: Any) -> int:
        count, room = len(tokenizer(text, verbose=False).input_ids), tokenizer.model_max_length
        if "max_sequence_length" in parameters and "CLIP" not in type(tokenizer).__name__:
            room = parameters["max_sequence_length"].default or room
        if system := getattr(pipe, "system_message", None):
            count += len(tokenizer(system, verbose=False).input_ids)
        return int(count + _TEMPLATE_TOKENS * bool(tokenizer.chat_template) - room)

    return min(map(over, _tokenizers(pipe)), default=0)


def _windows(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Cuts the text into pieces that fit, between words unless one word is too long."""
    windows = [""]
    for word in re.findall(r"\S+\s*", text):
        for piece in [word] if fits(word) else word:
            if fits(windows[-1] + piece):
                windows[-1] += piece
            else:
                windows.append(piece)
    return windows


def _embed(pipe: Any, texts: Mapping[str, str], fits: Callable[[str], bool]) -> dict[str, Any]:
    """Returns the embeddings of all the windows in a row. The pooled embeddings are the first window's."""
    import torch

    negatives = _windows(texts["negative_prompt"], fits) if "negative_prompt" in texts else []
    with torch.no_grad():
        encoded = [
            pipe.encode_prompt(
                prompt=prompt,
                negative_prompt=negative if negatives else None,
                device=torch.device(DEVICE),
                num_images_per_prompt=1,
                do_classifier_free_guidance=True,
            )
            for prompt, negative in itertools.zip_longest(_windows(texts["prompt"], fits), negatives, fillvalue="")
        ]
    return {
        name: each[0] if "pooled" in name else torch.cat(each, dim=1)
        for name, each in zip(_EMBEDDINGS, zip(*encoded, strict=True), strict=False)
    }


def _reads_windows(pipe: Any) -> bool:
    return (
        type(pipe).__name__.startswith("StableDiffusion") and hasattr(pipe, "unet") and hasattr(pipe, "encode_prompt")
    )


def _texts(arguments: Mapping[str, Any]) -> dict[str, str]:
    return {name: arguments[name] for name in _TEXTS if isinstance(arguments.get(name), str)}


def check(pipe: Any, model_name: str, arguments: Mapping[str, Any]) -> None:
    """Refuses a text that the pipeline would cut short."""
    if _reads_windows(pipe):
        return
    for name, text in _texts(arguments).items():
        if (excess := _excess(pipe, text)) > 0:
            raise RequestError(f"`{name}` is {excess} tokens too long for {model_name}, and would be truncated", name)


def embeddings(pipe: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments that stand in for the texts if one needs several windows, and otherwise none."""
    texts = _texts(arguments)
    if not _reads_windows(pipe) or all(_excess(pipe, text) <= 0 for text in texts.values()):
        return {}
    return dict.fromkeys(texts) | _embed(pipe, texts, lambda window: _excess(pipe, window) <= 0)
