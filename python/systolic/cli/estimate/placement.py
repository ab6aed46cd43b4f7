"""The ways to put a pipeline on chips, what each needs of one chip, and which to choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import torch

from systolic import _C
from systolic.cli.estimate.dry_run import Component
from systolic.pictures.loading import context, sharding
from systolic.pictures.loading.model import Model

_MOST_CHIPS = 256


@dataclass
class Way:
    name: str  # whole, offload, replicas, sharded, context or context-offload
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


def shares_tokens(component: Component) -> bool:
    """Tells whether context parallelism applies to this component."""
    return component.name.startswith("transformer")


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

    def _activations(self, component: Component, chips: int) -> int:
        """Returns the component's peak on each of so many chips under context parallelism."""
        usage = component.usage
        return usage.shared_activations(chips) if chips > 1 and shares_tokens(component) else usage.padded_activations

    def offload(self, chips: int = 1) -> Way:
        """On several chips, each one offloads its own copy of the weights, and they share the tokens."""
        name = "offload" if chips == 1 else "context-offload"
        if not self._model.pipeline.model_cpu_offload_seq:
            return Way(name, chips, None, False, f"a {self._model.pipeline.__name__} cannot be offloaded")
        needs = max(padded_weights(each, self._chip) + self._activations(each, chips) for each in self._components)
        return self._way(name, chips, needs)

    def replicas(self, chips: int) -> Way:
        return replace(self.whole(), name="replicas", chips=chips)

    def _obstacle(self, find: Callable[..., str | None], chips: int) -> str | None:
        denoiser = next((each.module for each in self._components if each.name == "transformer"), None)
        obstacle = find(self._model.name, denoiser, getattr(denoiser, "config", {}), chips)
        if not obstacle and not self._chip.has_slice(chips):
            return f"no slice of TPU {self._chip.name} has {chips} ranks"
        return obstacle

    def sharded(self, chips: int) -> Way:
        if obstacle := self._obstacle(sharding.obstacle, chips):
            return Way("sharded", chips, None, False, obstacle)
        return self._way("sharded", chips, self._resident(chips))

    def context(self, chips: int) -> Way:
        if obstacle := self._obstacle(context.obstacle, chips):
            return Way("context", chips, None, False, obstacle)
        weights = sum(padded_weights(each, self._chip) for each in self._components)
        return self._way("context", chips, weights + max(self._activations(each, chips) for each in self._components))

    def _on(self, chips: int) -> list[Way]:
        """Returns the ways in which the chips make one picture together, the best first.

        Sharing the tokens sends less between the chips than sharding does. Offloading copies the weights for every
        picture, so it comes last.
        """
        shared = self.context(chips)
        return [shared, self.sharded(chips), *([] if shared.obstacle else [self.offload(chips)])]

    def choose(self, chips: int) -> tuple[list[Way], Way | None]:
        """Returns the ways that were weighed, and the best that fits, which may be on another number of chips.

        If no other number fits either, the one that comes closest is listed.
        """
        ways = [self.whole()]
        if chips > 1:
            # Replicas never wait for each other, so they make the most pictures. One video takes so long that the
            # chips should share it.
            ways = [self.replicas(chips) if self._chip.has_slice(chips) else self.whole(), *self._on(chips)]
            if self._model.makes_video:
                ways.insert(0, ways.pop(1))
        ways.append(self.offload())
        if not any(way.fits for way in ways):
            counts = [1 << i for i in range(1, _MOST_CHIPS.bit_length())]
            slices = [count for count in counts if count != chips and self._chip.has_slice(count)]
            others = [way for count in slices for way in self._on(count)]
            possible = [way for way in others if not way.obstacle] or [self.sharded(slices[0])]
            # More chips that hold the weights are better than fewer that must offload them.
            possible.sort(key=lambda way: way.name == "context-offload")
            ways.append(next((way for way in possible if way.fits), min(possible, key=lambda way: way.needs or 0)))
        return ways, next((way for way in ways if way.fits), None)
