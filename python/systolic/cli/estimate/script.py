"""The lines of Python that run a pipeline in a chosen way. Names that came from the user go in by their repr."""

from typing import Any

from systolic import _C
from systolic.cli.estimate.dry_run import Component
from systolic.cli.estimate.placement import Way, is_sharded
from systolic.pictures.loading import int8
from systolic.pictures.loading.model import Model

_CHIPS_OF_A_JOINED_HOST = 4  # Every kind of TPU has this many on each host of a larger slice.


def _shards(components: list[Component], dtype: str) -> list[str]:
    lines = [
        'torch.distributed.init_process_group("tpu_dist")',
        'mesh = torch.distributed.DeviceMesh("tpu", list(range(torch.distributed.get_world_size())))',
    ]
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
    offered = {"prompt": "a red fox in snow", **arguments}
    call = [f"{key}={value!r}" for key, value in offered.items() if key in model.parameters]
    if is_split:
        call.append("generator=torch.Generator().manual_seed(0)")  # Every rank must start from the same noise.
    quantised = [each.name for each in components if each.name.isidentifier() and int8.has_8_bit_layers([each.module])]
    lines = [
        "import diffusers, torch" + (", systolic" if quantised else "") + (", transformers" if len(split) > 1 else ""),
        f"model = {model.name!r}",
        *(_shards(split, dtype) if is_split else []),
        f"pipe = diffusers.{model.pipeline.__name__}.from_pretrained(model, dtype={dtype}{given})",
        *(f"systolic.quantize(pipe.{name})" for name in quantised),
        "pipe.enable_model_cpu_offload()" if way.name == "offload" else 'pipe.to("tpu")',
        f"image = pipe({', '.join(call)}).images[0]",
        ("if torch.distributed.get_rank() == 0:\n    " if is_split else "") + 'image.save("out.png")',
    ]
    return "\n".join(lines) + "\n"
