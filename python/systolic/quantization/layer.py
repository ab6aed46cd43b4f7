"""The module that an `nn.Linear` becomes."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from systolic.quantization import descriptor, op, sharding

_USUAL_GROUP_SIZE = 256  # Larger groups flatten outliers little more, and take longer to rotate.


def group_size_for(layer: nn.Linear) -> int:
    columns = math.gcd(sharding.unbroken_columns(layer), _USUAL_GROUP_SIZE)
    return max(size for size in op.GROUP_SIZES if columns % size == 0)


def scales_by_row(scales: Tensor, rows: int) -> Tensor:
    """Checkpoints hold a column of scales, a vector of them, or one for the whole weight."""
    if scales.shape == (rows, 1):
        return scales.float()
    if scales.numel() not in (1, rows):
        raise ValueError(f"it has {scales.numel()} scales for {rows} rows")
    return scales.float().reshape(-1, 1).expand(rows, 1).contiguous()


class Int8Linear(nn.Linear):
    """A linear layer whose `weight` is rotated and in int8, with a float32 `weight_scale` for each row.

    Its tensors are plain ones under ComfyUI's names, so whatever moves, shards or saves a model needs to know nothing
    about it. The scale is a parameter, because tensor parallelism divides parameters and copies buffers.
    """

    weight_scale: Tensor
    group_size: int
    float_dtype: torch.dtype  # The weight would have this dtype if it were not quantised.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.convert(self)

    @classmethod
    def convert(cls, layer: nn.Linear, group_size: int | None = None) -> Self:
        """Quantises a layer in place. It stays the same object, with its hooks and in every model that holds it."""
        group_size = group_size or group_size_for(layer)
        quantize = sharding.quantize_weight if sharding.is_distributed(layer.weight) else op.quantize_weight
        values, scales = quantize(layer.weight, group_size)
        layer.__class__ = cls
        assert isinstance(layer, cls)
        layer.float_dtype = layer.weight.dtype
        layer.set_weight(values, scales, group_size)
        return layer

    def set_weight(self, values: Tensor, scales: Tensor, group_size: int) -> None:
        """Takes the results of `op.quantize_weight`."""
        self.weight = nn.Parameter(values, requires_grad=False)
        self.weight_scale = nn.Parameter(scales, requires_grad=False)
        self.group_size = group_size
        self.register_buffer(descriptor.NAME, descriptor.encode(group_size, values.device))

    def dequantized_weight(self) -> Tensor:
        return op.dequantize_weight(self.weight, self.weight_scale, self.group_size, self.float_dtype)

    def dequantize_(self) -> None:
        """Makes this an `nn.Linear` again. The error of quantising stays in the weight."""
        self.weight = nn.Parameter(self.dequantized_weight(), requires_grad=False)
        for name in ("weight_scale", descriptor.NAME, "group_size", "float_dtype"):
            delattr(self, name)
        self.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(self, input: Tensor) -> Tensor:
        device = input.device.type
        if not input.is_meta and torch.is_autocast_enabled(device) and input.dtype != torch.float64:
            input = input.to(torch.get_autocast_dtype(device))
        if sharding.is_distributed(self.weight):
            return sharding.linear(self, input)
        return op.linear(input, self.weight, self.weight_scale, self.bias, self.group_size)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, group_size={self.group_size}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `half` and the like call this. The quantised tensors follow the device, and keep their dtypes."""
        kept = {id(each) for each in (self.weight, self.weight_scale, self.get_buffer(descriptor.NAME))}

        def keeping_dtypes(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return tensor.detach().to(result.device) if id(tensor) in kept and result.dtype != tensor.dtype else result

        dtype = fn(torch.empty(0, dtype=self.float_dtype, device=self.weight.device)).dtype
        self.float_dtype = dtype if dtype in op.FLOATS else self.float_dtype
        return super()._apply(keeping_dtypes, recurse)  # type: ignore[no-untyped-call]

    def _adapt_state(self, state: dict[str, Any], prefix: str) -> None:
        """Brings a checkpoint's tensors into this layer's form. A float weight is quantised, rather than cast."""
        weight, scale, settings = (prefix + name for name in ("weight", "weight_scale", descriptor.NAME))
        if weight in state and state[weight].shape != self.weight.shape:
            return  # PyTorch reports that.
        group_size = self.group_size
        if settings in state and not state[settings].is_meta:
            group_size = descriptor.decode(sharding.local(state[settings]))
            if self.weight.shape[1] % group_size:
                raise ValueError(f"its group size {group_size} does not divide its {self.weight.shape[1]} features")
            if state[settings].shape != self.get_buffer(descriptor.NAME).shape:
                state[settings] = descriptor.encode(group_size, state[settings].device)
        if scale in state:
            state[scale] = scales_by_row(state[scale], len(self.weight))
        if weight in state and state[weight].dtype != torch.int8:
            if scale in state or state[weight].dtype not in op.FLOATS:
                raise ValueError(f"its weight is {state[weight].dtype}, and neither int8 nor an unscaled float")
            quantize = sharding.quantize_weight if sharding.is_distributed(state[weight]) else op.quantize_weight
            state[weight], state[scale] = quantize(state[weight], group_size)
            state[settings] = descriptor.encode(group_size, state[weight].device)
        self.group_size = group_size

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        state = {name: tensor for name, tensor in state_dict.items() if name.startswith(prefix)}
        try:
            self._adapt_state(state, prefix)
        except ValueError as error:
            errors: list[str] = args[-1]
            errors.append(f"cannot load the quantised layer {prefix.removesuffix('.')!r}: {error}")
        else:
            super()._load_from_state_dict(state, prefix, *args)
