"""Reads back the settings in a PNG, so that --from-png can make the picture again."""

import argparse
import json
from pathlib import Path

from systolic.cli.messages import flag
from systolic.errors import UserError, describe
from systolic.pictures.options import TEXT_ENCODERS

# The text under each of these keys is the value of the option of the same name.
_VALUES = (
    *("prompt", "negative_prompt", "size", "steps", "guidance", "true_cfg", "seed", "frames", "fps", "enlarge"),
    *("strength", "mask", "control_image", "control_strength", "control_mode", "ip_image", "ip_strength"),
    *("config", "variant", "transformer", "vae", "controlnet", "ip_adapter", "image_encoder", *TEXT_ENCODERS),
    *("dtype", "quantize", "step_cache"),
)
_LISTS = ("image", "lora")  # These hold one value on each line.
_SWITCHES = ("karras", "vae_tiling", "offload", "compile")
# A PNG without a `parameters` text records only the class of its scheduler.
_SCHEDULERS = {"DDIMScheduler": "ddim", "DPMSolverMultistepScheduler": "dpm"}


def _texts(path: Path) -> dict[str, str]:
    import PIL.PngImagePlugin

    try:
        with PIL.PngImagePlugin.PngImageFile(path) as image:
            texts = {key: str(value) for key, value in image.info.items() if isinstance(key, str)}
    except SyntaxError as error:  # This is how Pillow reports a file of another format.
        raise UserError(f"cannot read {path}: it is not a PNG, the only format that keeps every setting") from error
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or describe(error)}") from error
    if not texts.get("Software", "").startswith("Systolic") or "model" not in texts:
        raise UserError(f"{path} has no settings from Systolic in it")
    return texts


def _command_line(texts: dict[str, str]) -> list[str]:
    pairs = [(key, texts[key]) for key in _VALUES if key in texts]
    pairs += [(key, line) for key in _LISTS for line in texts.get(key, "").split("\n") if line]
    pairs += [("prompt", prompt) for prompt in json.loads(texts.get("prompts", "[]"))]
    if sampler := texts.get("sampler") if "parameters" in texts else _SCHEDULERS.get(texts.get("scheduler", "")):
        pairs.append(("scheduler", sampler))
    switches = [flag(key) for key in _SWITCHES if texts.get(key) == "yes"]
    return [*(f"{flag(key)}={value}" for key, value in pairs), *switches, "--", texts["model"]]


def fill_in(args: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """Gives each option that the user left out the value that is recorded in the PNG."""
    texts = _texts(args.from_png)
    recorded = parser.parse_args(_command_line(texts))
    if args.prompts:
        recorded.prompt = None
    if args.scheduler:  # It may have no Karras sigmas, and no option could turn them off.
        recorded.karras = False
    if args.count and recorded.seed:
        del recorded.seed[1:]
    if args.model and args.model != recorded.model:
        recorded.config = None
    for name, value in vars(recorded).items():
        if not name.startswith("_") and (getattr(args, name) is None or getattr(args, name) is False):
            setattr(args, name, value)
    for name in filter(None, texts.get("inputs", "").split(",")):  # The server does not know an upload's file.
        if not getattr(args, name, None):
            raise UserError(f"{args.from_png} was made from a picture that it does not name: add {flag(name)} FILE")
