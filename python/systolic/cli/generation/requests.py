"""The options that say what to draw, and the requests that they make."""

import argparse
import json
import re
import secrets
from pathlib import Path
from typing import Any

from systolic.cli.arguments import values
from systolic.cli.messages import UsageError, flag, say
from systolic.errors import UserError
from systolic.pictures import images
from systolic.pictures.request import MAX_STEPS, SEEDS, Request

_MOST_PROMPT_BYTES = 16 << 20
# Joined files have byte order marks inside, old editors end a file with Ctrl-Z, and pasted text has no-break spaces.
_UNSEEN = str.maketrans({"\ufeff": None, "\x1a": None, "\N{NO-BREAK SPACE}": " "})
_AS_GIVEN = (
    *("negative_prompt", "size", "steps", "guidance", "true_cfg", "strength"),
    *("control_strength", "control_mode", "ip_strength", "frames", "fps", "vae_tiling"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, number, text = parser.add_argument_group("what to draw").add_argument, values.whole_number, values.unicode_text
    add("-p", "--prompt", type=text, action="append", metavar="TEXT", help="what to draw; may be given again")
    add("--prompts", type=Path, metavar="FILE", help="a text file with one prompt on each line")
    add("--negative-prompt", type=text, metavar="TEXT", help="what to leave out")
    add("--size", type=values.size, metavar="WxH", help="such as 512 or 768x512; default: the image's or the model's")
    add("--steps", type=number(1, MAX_STEPS), metavar="N", help="denoising steps; default: the pipeline's")
    add("--guidance", type=values.weight, metavar="X", help="guidance scale; default: the pipeline's")
    add("--true-cfg", type=values.weight, metavar="X", help="the negative prompt's weight on FLUX and Qwen; default: 4")
    add("--seed", type=values.seeds, metavar="N[,N...]", help="one picture for each; default: a random one")
    add("--count", type=number(1, 256), metavar="N", help="make N pictures of each prompt, from consecutive seeds")
    add("--frames", type=number(1, 10_000), metavar="N", help="the length of a video; default: the pipeline's")
    add("--fps", type=number(1, 240), metavar="N", help="a video's frames in a second; default: the pipeline's, or 16")
    add("--vae-tiling", action="store_true", help="decode in tiles, even if the whole picture would fit")

    add = parser.add_argument_group("pictures to work from (PNG, JPEG or WebP)").add_argument
    add(
        "--image", type=Path, action="append", metavar="FILE", help="the picture to change; editing models take several"
    )
    add("--strength", type=values.fraction, metavar="X", help="how much to change it, from 0 to 1")
    add("--mask", type=Path, metavar="FILE", help="repaint only where this is white, or where it is transparent")
    add("--control-image", type=Path, metavar="FILE", help="the edges, depths or pose that the ControlNet follows")
    add("--control-strength", type=values.weight, metavar="X", help="how closely; default: the pipeline's")
    add("--control-mode", type=number(0, 255), metavar="N", help="which kind of control image a union ControlNet gets")
    add("--ip-image", type=Path, metavar="FILE", help="the picture that the IP-Adapter takes as a prompt")
    add("--ip-strength", type=values.weight, metavar="X", help="how much it counts; default: 1")


def read_prompts(path: Path) -> list[str]:
    """Returns the lines of a text file that are not blank, without the spaces around them."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_PROMPT_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > _MOST_PROMPT_BYTES:
        raise UserError(f"{path} is larger than {_MOST_PROMPT_BYTES >> 20} MiB, the limit for a file of prompts")
    try:
        text = data.decode(json.detect_encoding(data))  # This tells UTF-8, UTF-16 and UTF-32 apart.
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
        if "\0" not in text:
            say(f"{path} is not in Unicode, so it is read as Windows-1252; if that is wrong, save it as UTF-8")
    if "\0" in text or text.startswith("{\\rtf"):
        raise UserError(f"{path} is not a plain text file")
    prompts = [prompt for line in re.split(r"[\r\n]", text.translate(_UNSEEN)) if (prompt := line.strip())]
    if not prompts:
        raise UserError(f"{path} holds no prompt")
    return prompts


def seeds(args: argparse.Namespace) -> tuple[int, ...]:
    """Returns the seeds that every prompt uses."""
    given = args.seed or [secrets.randbelow(SEEDS)]
    if len(given) == 1:
        return tuple((given[0] + i) % SEEDS for i in range(args.count or 1))
    if args.count not in (None, len(given)):
        raise UserError(f"--seed lists {len(given)} seeds, but --count is {args.count}")
    return tuple(given)


def _pictures(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the fields of a request that hold pictures."""
    for option, picture in (("controlnet", "control_image"), ("ip_adapter", "ip_image")):
        if getattr(args, option) and not getattr(args, picture):
            raise UsageError(f"{flag(option)} needs {flag(picture)}")
    paths = {field: getattr(args, field) for field in ("mask", "control_image", "ip_image")}
    fields: dict[str, Any] = {field: images.read(path, str(path)) for field, path in paths.items() if path}
    if args.mask and images.has_transparency(fields["mask"]):
        say(f"{args.mask} has transparent pixels, so those are repainted, whatever is white")
    return fields | {"images": tuple(images.read(path, str(path)) for path in args.image or ())}


def read(args: argparse.Namespace) -> list[Request]:
    """Returns one request for each prompt."""
    prompts = [*(args.prompt or []), *(read_prompts(args.prompts) if args.prompts else [])]
    shared = {"seeds": seeds(args), **{name: getattr(args, name) for name in _AS_GIVEN}, **_pictures(args)}
    return [Request(prompt=prompt, **shared) for prompt in prompts or [None]]
