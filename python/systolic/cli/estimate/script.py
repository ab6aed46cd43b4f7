"""The lines of Python that run a pipeline in a chosen way. Names that came from the user go in by their repr."""

from typing import Any

from systolic import _C
from systolic.cli.estimate.dry_run import Component
from systolic.cli.estimate.placement import Way, is_sharded, shares_tokens
from systolic.pictures.loading import int8
from systolic.pictures.loading.model import Model

_CHIPS_OF_A_JOINED_HOST = 4  # Every kind of TPU has this many on each host of a larger slice.
_SHORTEST_PADDED_PROMPT = 128  # tokens; a shorter text is as long as its prompt happens to be
_JOIN = 'torch.distributed.init_process_group("tpu_dist")'


def _shards(components: list[Component], dtype: str) -> list[str]:
    lines = ['mesh = torch.distributed.DeviceMesh("tpu", list(range(torch.distributed.get_world_size())))']
    for each in components:
        if each.name == "transformer":
            library, how = "diffusers", "parallel_config=diffusers.TensorParallelConfig(mesh=mesh)"
        else:
            library = "transformers"
            how = 'distributed_config=transformers.DistributedConfig(tp_plan="auto"), device_mesh=mesh'
        lines += [
            f"{each.name} = {library}.{type(each.module).__name__}.from_pretrained(",
            f"    model, subfolder={each.name!r}, dtype={dtype},",
            f"    {how},",
            ")",
        ]
    return lines


def _context(components: list[Component], chips: int) -> list[str]:
    denoisers = [each for each in components if shares_tokens(each) and each.name.isidentifier()]
    tokens = {name: length for each in denoisers for name, length in each.tokens.items()}
    text = tokens.get("encoder_hidden_states", _SHORTEST_PADDED_PROMPT)
    is_even = tokens and text >= _SHORTEST_PADDED_PROMPT and not any(length % chips for length in tokens.values())
    config = f"diffusers.ContextParallelConfig(ulysses_degree={chips}{'' if is_even else ', ulysses_anything=True'})"
    return [f"pipe.{each.name}.enable_parallelism(config={config})" for each in denoisers]


def _result(model: Model, way: Way, arguments: dict[str, Any]) -> list[str]:
    """Returns the lines that call the pipeline and save what it makes."""
    offered = {"prompt": "a red fox in snow", **arguments}
    call = [f"{key}={value!r}" for key, value in offered.items() if key in model.parameters]
    # Each replica draws its own noise, and ranks that share one picture must all start from the same.
    if way.chips > 1 and "generator" in model.parameters:
        call.append(f"generator=torch.Generator().manual_seed({'rank' if way.name == 'replicas' else 0})")
    path = 'f"out-{rank}' if way.name == "replicas" else '"out'
    made, save = f"image = pipe({', '.join(call)}).images[0]", f'image.save({path}.png")'
    if model.makes_video:
        made, save = (
            f"video = pipe({', '.join(call)}).frames[0]",
            f'diffusers.utils.export_to_video(video, {path}.mp4")',
        )
    return [made, save if way.chips == 1 or way.name == "replicas" else f"if rank == 0:\n    {save}"]


def command(way: Way, chip: _C.Chip) -> str:
    """Returns the command that starts the script. `systolic run` serves only one host."""
    if way.chips <= chip.host_ranks:
        return f"systolic run --chips {way.chips}" if way.chips > 1 else "python"
    each = _CHIPS_OF_A_JOINED_HOST * chip.ranks
    return f"torchrun --nnodes={way.chips // each} --nproc-per-node={each} --node-rank=NUMBER --master-addr=FIRST_HOST"


def write(model: Model, components: list[Component], way: Way, dtype: str, arguments: dict[str, Any]) -> str:
    is_split = way.name == "sharded"
    split = [each for each in components if is_split and each.name.isidentifier() and is_sharded(each, way.chips)]
    given = "".join(f", {each.name}={each.name}" for each in split)
    quantised = [each.name for each in components if each.name.isidentifier() and int8.has_8_bit_layers([each.module])]
    lines = [
        "import diffusers, torch" + (", systolic" if quantised else "") + (", transformers" if len(split) > 1 else ""),
        f"model = {model.name!r}",
        *([_JOIN, "rank = torch.distributed.get_rank()"] if way.chips > 1 else []),
        *(_shards(split, dtype) if is_split else []),
        f"pipe = diffusers.{model.pipeline.__name__}.from_pretrained(model, dtype={dtype}{given})",
        *(f"systolic.quantize(pipe.{name})" for name in quantised),
        *(_context(components, way.chips) if way.name.startswith("context") else []),
        "pipe.enable_model_cpu_offload()" if way.name.endswith("offload") else 'pipe.to("tpu")',
        *_result(model, way, arguments),
    ]
    return "\n".join(lines) + "\n"
