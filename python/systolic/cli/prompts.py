"""What a pipeline is told to draw. Each setting takes effect, is refused, or is left out with a line that says so."""

import argparse
import itertools
import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from systolic.cli.device import DEVICE
from systolic.cli.messages import CommandError, say
from systolic.cli.model import Model

# Options that go straight to the pipeline, and its names for them.
PARAMETERS = {
    "prompt": "prompt",
    "negative_prompt": "negative_prompt",
    "steps": "num_inference_steps",
    "guidance": "guidance_scale",
}
_TEXTS = ("prompt", "negative_prompt")
# These read a long text in windows of CLIP's length. The rest is what their `encode_prompt` gives, in order.
_WINDOWED = ("StableDiffusionPipeline", "StableDiffusionXLPipeline")
_EMBEDDINGS = ("prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "negative_pooled_prompt_embeds")
_TEMPLATE_TOKENS = 8  # that a chat template puts around a message


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _embeds_guidance(model: Model) -> bool:
    """Whether the scale is an input of the denoiser."""
    in_transformer = model.config("transformer").get("guidance_embeds", model.pipeline.__name__ == "Flux2Pipeline")
    return bool(in_transformer or model.config("unet").get("time_cond_proj_dim"))


def _is_guided(model: Model, guidance: float) -> bool:
    """Whether classifier-free guidance, the only reader of a negative prompt, is on at this scale."""
    if "true_cfg_scale" in model.parameters:
        return bool(model.parameters["true_cfg_scale"].default > 1)
    # Most pipelines say so in a property, which is asked before there is a pipeline.
    unet = SimpleNamespace(config=SimpleNamespace(time_cond_proj_dim=model.config("unet").get("time_cond_proj_dim")))
    stand_in = SimpleNamespace(_guidance_scale=guidance, unet=unet, config=SimpleNamespace(**model.index))
    try:
        return bool(model.pipeline.do_classifier_free_guidance.fget(stand_in))
    except AttributeError:
        return guidance > 1 and not _embeds_guidance(model)


def _takes_guidance(model: Model) -> bool:
    """Models that were distilled to need none, such as FLUX.1-schnell, have the parameter and never read it."""
    if "guidance_scale" not in model.parameters:
        return False
    return _embeds_guidance(model) or ("true_cfg_scale" not in model.parameters and _is_guided(model, 2))


def settings(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    """The value of each of PARAMETERS that the pipeline will use: the user's, or else its own."""
    if "prompt" in model.parameters and args.prompt is None:
        raise CommandError(f"{model.name} needs a prompt: add --prompt TEXT")
    chosen = {}
    for option, parameter in PARAMETERS.items():
        value = getattr(args, option, None)
        if _takes_guidance(model) if option == "guidance" else parameter in model.parameters:
            chosen[option] = model.parameters[parameter].default if value is None else value
        elif value is not None:
            say(f"{model.name} takes no {_flag(option)}, so it is ignored")
    guidance = chosen.get("guidance")
    if guidance is not None and 0 < guidance < 1 and not (_is_guided(model, guidance) or _embeds_guidance(model)):
        say(f"{model.name} takes no --guidance between 0 and 1, so it draws with 1, which is no guidance")
        chosen["guidance"] = 1.0
    if not _is_guided(model, 2 if guidance is None else guidance):
        if chosen.get("negative_prompt") and getattr(args, "negative_prompt", None):
            why = f"with a --guidance of {guidance:g}" if _is_guided(model, 2) else "at any --guidance"
            raise CommandError(f"{model.name} does not read a --negative-prompt {why}")
        chosen.pop("negative_prompt", None)
    return {option: value for option, value in chosen.items() if value is not None}


def _tokenizers(pipe: Any) -> list[Any]:
    """Those that have an encoder. A processor stands for the tokenizer in it."""
    parts = pipe.components
    return [
        getattr(part, "tokenizer", part)
        for name, part in parts.items()
        if name.startswith("tokenizer") and None not in (part, parts.get(name.replace("tokenizer", "text_encoder")))
    ]


def _excess(pipe: Any, model: Model, text: str) -> int:
    """By how many tokens the text is too long for the encoder that has most room for it."""

    def over(tokenizer: Any) -> int:
        count, room = len(tokenizer(text, verbose=False).input_ids), tokenizer.model_max_length
        if "max_sequence_length" in model.parameters and "CLIP" not in type(tokenizer).__name__:
            room = model.parameters["max_sequence_length"].default or room
        if system := getattr(pipe, "system_message", None):
            count += len(tokenizer(system, verbose=False).input_ids)
        return int(count + _TEMPLATE_TOKENS * bool(tokenizer.chat_template) - room)

    return min(map(over, _tokenizers(pipe)), default=0)


def _windows(text: str, fits: Callable[[str], bool]) -> list[str]:
    """The text in pieces that fit, cut between words unless one word is too long."""
    windows = [""]
    for word in re.findall(r"\S+\s*", text):
        for piece in [word] if fits(word) else word:
            if fits(windows[-1] + piece):
                windows[-1] += piece
            else:
                windows.append(piece)
    return windows


def _embed(pipe: Any, texts: Mapping[str, str], fits: Callable[[str], bool]) -> dict[str, Any]:
    """The embeddings of all windows in a row. The pooled ones are the first window's."""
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


def arguments(pipe: Any, model: Model, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as the pipeline takes them. It would cut a long text short, so that is embedded here, or refused."""
    given = {PARAMETERS[option]: value for option, value in chosen.items()}
    texts = {option: given[option] for option in _TEXTS if isinstance(given.get(option), str)}
    for option, text in texts.items():
        if (excess := _excess(pipe, model, text)) <= 0:
            continue
        if model.pipeline.__name__ not in _WINDOWED:
            raise CommandError(f"{_flag(option)} is {excess} tokens too long for {model.name}, and would be truncated")
        return given | dict.fromkeys(texts) | _embed(pipe, texts, lambda window: _excess(pipe, model, window) <= 0)
    return given
