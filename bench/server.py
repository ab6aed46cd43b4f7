"""`systolic serve` holds a tiny Stable Diffusion with two LoRAs, and is called through OpenAI's client. A warm request,
with its PNG, is timed in turns with the bare Diffusers call on the same device, and the medians are compared. Then 8
clients send 1,000 requests of mixed sizes and LoRAs, and abandon every tenth. Each picture's pixels are compared
with those that the same settings give outside the server. Memory is what the server's processes have resident.

Run it with `python -m bench.server`.
"""

import argparse
import base64
import contextlib
import io
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import openai
import PIL.Image

from bench.contender import prepare_environment, usable_cpus

CLIENTS = 8
ROUNDS = 4  # after each of which memory is read
ABANDON_EVERY = 10
PROMPT = "a red fox"
TIMED = ((64, 20), (256, 4))  # sides and steps
SIZES = ((32, 32), (48, 32), (32, 64), (16, 16))
LORAS = ("ink", "clay")
LORA_CHOICES: tuple[dict[str, float], ...] = ({}, {"ink": 1}, {"clay": 0.5}, {"ink": 0.7, "clay": 1})
STEPS = 2


class Case(NamedTuple):
    arguments: dict[str, Any]  # of the client's call
    pixels: bytes


def write_model(folder: Path) -> list[str]:
    """Gives the options that load it."""
    import safetensors.torch
    import torch

    from systolic.selftest import small

    pipe = small.build("sd")
    pipe.save_pretrained(folder / "model")
    layers = {name: layer for name, layer in pipe.unet.named_modules() if name.endswith("attn2.to_v")}
    for lora in LORAS:
        weights = {}
        for name, layer in layers.items():
            weights[f"unet.{name}.lora_A.weight"] = torch.randn(4, layer.in_features) / 2
            weights[f"unet.{name}.lora_B.weight"] = torch.randn(layer.out_features, 4) / 2
        safetensors.torch.save_file(weights, folder / f"{lora}.safetensors")
    return [str(folder / "model"), *(f"--lora={folder / lora}.safetensors" for lora in LORAS)]


@contextlib.contextmanager
def serving(options: list[str]) -> Iterator[tuple[openai.OpenAI, int]]:
    """A client of a new server, and the id of the server's process."""
    command = [sys.executable, "-m", "systolic", "serve", *options, "--port=0"]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server:
        try:
            assert server.stdout
            if not (ready := server.stdout.readline().decode()):
                log.seek(0)
                sys.exit(log.read())
            with openai.OpenAI(base_url=f"{ready.split()[-1]}/v1", api_key="none", max_retries=0) as client:
                yield client, server.pid
        finally:
            server.terminate()


def resident_mib(pid: int) -> float:
    import psutil

    server = psutil.Process(pid)
    return float(sum(each.memory_info().rss for each in [server, *server.children()]) / 2**20)


def overhead(client: openai.OpenAI, model: str, repeats: int) -> list[str]:
    import diffusers
    import torch

    pipe = diffusers.DiffusionPipeline.from_pretrained(model, dtype=torch.bfloat16).to("tpu")
    pipe.set_progress_bar_config(disable=True)
    rows = ["| Warm picture | Bare call | Request | More | Allowed: 3% or 50 ms |", "|---|--:|--:|--:|--:|"]
    for side, steps in TIMED:
        bare, served = [], []
        for seed in range(1 + repeats):
            start = time.perf_counter()
            pipe(
                PROMPT,
                height=side,
                width=side,
                num_inference_steps=steps,
                generator=torch.Generator().manual_seed(seed),
            )
            middle = time.perf_counter()
            client.images.generate(prompt=PROMPT, size=f"{side}x{side}", extra_body={"steps": steps, "seed": seed})
            bare.append(1000 * (middle - start))
            served.append(1000 * (time.perf_counter() - middle))
        call, request = statistics.median(bare[1:]), statistics.median(served[1:])
        times = f"{call:.0f} ms | {request:.0f} ms | {request - call:+.0f} ms | {max(50, 0.03 * call):.0f} ms"
        rows.append(f"| {side}x{side}, {steps} steps | {times} |")
    return rows


def cases(options: list[str]) -> list[Case]:
    """Each has a seed and a prompt of its own, and the pixels that `systolic generate` gives for it."""
    from systolic.cli.arguments import model_options
    from systolic.pictures.painter import Painter
    from systolic.pictures.request import Request, Size

    parser = argparse.ArgumentParser()
    model_options.add_arguments(parser)
    painter = Painter(model_options.read(parser.parse_args(options)))
    painter.load()
    made = []
    for seed, (sides, loras) in enumerate(4 * list(itertools.product(SIZES, LORA_CHOICES))):
        prompt, size = f"{PROMPT} {seed}", Size(*sides)
        [picture] = painter.paint(Request(prompt=prompt, seeds=(seed,), size=size, steps=STEPS, loras=loras)).pictures
        extra = {"seed": seed, "steps": STEPS, "lora": [f"{name}:{strength}" for name, strength in loras.items()]}
        made.append(Case({"prompt": prompt, "size": str(size), "extra_body": extra}, picture.image.tobytes()))
    return made


def send(client: openai.OpenAI, case: Case, number: int) -> str:
    """Gives what became of the request. Abandoned ones leave by turns while they wait and while they run."""
    if number % ABANDON_EVERY == 0:
        endless = case.arguments | {"extra_body": case.arguments["extra_body"] | {"steps": 500, "progress": True}}
        with client.images.generate(**endless, stream=True) as events:
            next(event for event in events if number // ABANDON_EVERY % 2 or event.type.endswith("progress"))
        return "abandoned"
    [image] = client.images.generate(**case.arguments).data
    return "right" if PIL.Image.open(io.BytesIO(base64.b64decode(image.b64_json))).tobytes() == case.pixels else "wrong"


def soak(client: openai.OpenAI, pid: int, choices: list[Case], requests: int) -> tuple[list[str], int]:
    """Gives the table, and the number of wrong pictures."""
    rows = ["| Requests so far | Right | Wrong | Abandoned | Memory |", "|--:|--:|--:|--:|--:|"]
    outcomes: Counter[str] = Counter()
    drawn = random.Random(0).choices(choices, k=requests)
    with ThreadPoolExecutor(CLIENTS) as clients:
        for start, end in itertools.pairwise(requests * i // ROUNDS for i in range(ROUNDS + 1)):
            outcomes.update(clients.map(lambda number: send(client, drawn[number], number), range(start, end)))
            counts = " | ".join(str(outcomes[name]) for name in ("right", "wrong", "abandoned"))
            rows.append(f"| {end:,} | {counts} | {resident_mib(pid):.0f} MiB |")
            print(f"{end} of {requests} requests", file=sys.stderr)
    return rows, outcomes["wrong"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=7, help="of each timed picture")
    args = parser.parse_args()
    prepare_environment(usable_cpus())
    with tempfile.TemporaryDirectory() as folder:
        options = write_model(Path(folder))
        with serving(options) as (client, pid):
            timed = overhead(client, options[0], args.repeats)
            soaked, wrong = soak(client, pid, cases(options), args.requests)
    print(*timed, "", *soaked, sep="\n")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
