"""The three ways to put a pipeline on chips, what each needs of one chip, and which to choose."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch

from systolic import _C
from systolic.cli.estimate.dry_run import Component
from systolic.pictures.loading import sharding
from systolic.pictures.loading.model import Model

_MOST_CHIPS = 256


@dataclass
class Way:
    name: str  # whole, offload or sharded
    chips: int
    needs: int | None  # bytes of one device, or None if there is an obstacle
    fits: bool
    obstacle: str | None = None


def weights_of(module: Any) -> dict[str, torch.Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def is_sharded(component: Component, chips: int) -> bool:
    """Tells whether `systolic generate` would shard this component over so many chips."""
    if component.name.startswith("text_encoder") and hasattr(component.module.config, "get_text_config"):
        return sharding.divides(component.module.config, chips)
    return component.name == "transformer"


def _split_dim(plan: dict[str, Any], path: str) -> int | None:
    layer, _, kind = path.rpartition(".")
    for pattern, style in plan.items():
        if fnmatchcase(layer, pattern):
            name = style if isinstance(style, str) else type(style).__name__.lower()
            if "colwise" in name or "embedding" in name:
                return 0
            return 1 if "rowwise" in name and kind == "weight" else None
    return None


def padded_weights(component: Component, chip: _C.Chip, chips: int = 1) -> int:
    """Returns the bytes of weights on each chip, with their padding."""
    plan = component.module._tp_plan if chips > 1 and is_sharded(component, chips) else {}
    total = 0
    for path, weight in weights_of(component.module).items():
        dim = _split_dim(plan, path)
        sizes = [-(-size // chips) if d == dim else size for d, size in enumerate(weight.shape)]
        total += chip.padded_bytes(sizes, weight.dtype)
    return total


class Placements:
    def __init__(self, model: Model, components: list[Component], chip: _C.Chip) -> None:
        self._model, self._components, self._chip = model, components, chip

    def _way(self, name: str, chips: int, needs: int) -> Way:
        return Way(name, chips, needs, needs <= self._chip.device_memory)

    def _resident(self, chips: int) -> int:
        """Returns the bytes that each chip needs. Sharding shrinks some activations too, which is left out."""
        weights = sum(padded_weights(each, self._chip, chips) for each in self._components)
        return weights + max(each.usage.padded_activations for each in self._components)

    def whole(self) -> Way:
        return self._way("whole", 1, self._resident(1))

    def offload(self) -> Way:
        if not self._model.pipeline.model_cpu_offload_seq:
            return Way("offload", 1, None, False, f"a {self._model.pipeline.__name__} cannot be offloaded")
        needs = max(padded_weights(each, self._chip) + each.usage.padded_activations for each in self._components)
        return self._way("offload", 1, needs)

    def sharded(self, chips: int) -> Way:
        denoiser = next((each.module for each in self._components if each.name == "transformer"), None)
        if obstacle := sharding.obstacle(self._model.name, denoiser, getattr(denoiser, "config", {}), chips):
            return Way("sharded", chips, None, False, obstacle)
        if not self._chip.has_slice(chips):
            return Way("sharded", chips, None, False, f"no slice of TPU {self._chip.name} has {chips} ranks")
        return self._way("sharded", chips, self._resident(chips))

    def choose(self, chips: int) -> tuple[list[Way], Way | None]:
        """Returns the ways that were weighed, and the best that fits, which may be on another number of chips.

        If no other number fits either, the one that comes closest is listed.
        """
        # Offloading copies the weights for every image, so sharding over chips that are there comes first.
        ways = [self.whole(), *([self.sharded(chips)] if chips > 1 else []), self.offload()]
        if not any(way.fits for way in ways):
            counts = [1 << i for i in range(1, _MOST_CHIPS.bit_length())]
            others = [self.sharded(count) for count in counts if count != chips and self._chip.has_slice(count)]
            possible = [way for way in others if not way.obstacle] or others[:1]
            ways.append(next((way for way in possible if way.fits), min(possible, key=lambda way: way.needs or 0)))
        return ways, next((way for way in ways if way.fits), None)
