"""Context parallelism: each rank holds the whole model, and its denoiser works on a share of the tokens."""

import functools
import logging
import math
import warnings
from collections.abc import Mapping
from typing import Any


def obstacle(name: str, kind: Any, config: Mapping[str, Any], chips: int) -> str | None:
    """Says why the chips cannot share the tokens of a transformer of this class, or returns None if they can."""
    if not getattr(kind, "_cp_plan", None):
        return f"Diffusers has no plan of context parallelism for the denoiser of {name}"
    if (heads := config.get("num_attention_heads", chips)) % chips:
        return f"the {heads} attention heads of {name} do not divide among {chips} chips"
    return None


def split_lengths(denoiser: Any, arguments: Mapping[str, Any]) -> dict[str, int]:
    """Returns the number of tokens in each keyword argument of a call that the denoiser's plan divides."""
    import torch

    splits = [inputs for inputs in denoiser._cp_plan.values() if isinstance(inputs, dict)]
    lengths = {}
    for name, split in (each for inputs in splits for each in inputs.items()):
        given: Any = arguments.get(name)
        if not torch.is_tensor(given) or not hasattr(split, "split_dim"):
            continue
        if split.expected_dims in (None, given.dim()):
            lengths[name] = given.shape[split.split_dim]
        elif name == "hidden_states" and given.dim() == 5:  # A video, which the denoiser first cuts into patches.
            sides = zip(given.shape[2:], denoiser.config.patch_size, strict=True)
            lengths[name] = math.prod(side // patch for side, patch in sides)
    return lengths


@functools.cache
def _warn_once(chips: int) -> None:
    logging.getLogger(__name__).warning("systolic: the tokens do not divide among %d chips, which is slower", chips)


def _enable(denoiser: Any, chips: int, is_first_rank: bool) -> None:
    import diffusers
    import torch

    config = diffusers.ContextParallelConfig(ulysses_degree=chips)

    def choose_exchange(_module: Any, _args: Any, arguments: dict[str, Any]) -> None:
        """Equal shares travel in one collective. Unequal ones need a launch for each pair of ranks."""
        lengths = split_lengths(denoiser, arguments).values()
        config.ulysses_anything = not lengths or any(length % chips for length in lengths)
        if config.ulysses_anything and is_first_rank:
            _warn_once(chips)

    denoiser.enable_parallelism(config=config)
    denoiser.register_forward_pre_hook(torch.compiler.disable(choose_exchange), with_kwargs=True)


def enable(pipe: Any) -> None:
    """Joins the other ranks, and shares the tokens of each of the pipeline's transformers with them."""
    import torch.distributed as dist

    warnings.filterwarnings("ignore", category=FutureWarning, module="diffusers.hooks.context_parallel")
    dist.init_process_group("tpu_dist")
    for name, part in pipe.components.items():
        if name.startswith("transformer") and part is not None:
            _enable(part, dist.get_world_size(), dist.get_rank() == 0)
