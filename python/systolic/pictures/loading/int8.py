"""Loads a model with 8-bit linear layers, one tensor at a time, so that its float weights are never all in memory.

The layers are quantised on the way in, or come from a checkpoint in ComfyUI's format, which has them in 8 bits already.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from systolic.errors import UserError
from systolic.pictures.loading import sharding, streaming

_ROW_BITS = 32  # A row's label holds its number, and above that the number of its matrix.


class Int8Weight(NamedTuple):
    values: Any
    scales: Any
    group_size: int

    @property
    def shape(self) -> Any:
        return self.values.shape

    def rows(self, indices: Any) -> "Int8Weight":
        return Int8Weight(self.values[indices], self.scales[indices], self.group_size)

    def dequantised(self) -> Any:
        from systolic.quantization import op

        return op.dequantize_weight(self.values, self.scales, self.group_size, self.scales.dtype)


def group_sizes(path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> dict[str, int]:
    """Returns the group size of each 8-bit layer in a file. Older files list those layers in their header."""
    import torch

    from systolic.quantization import descriptor

    layers = [name.rpartition(".")[0] for name in tensors if name.endswith((".weight_scale", ".scale_weight"))]
    listed = json.loads(metadata.get("_quantization_metadata", "{}")).get("layers", {}) if layers else {}
    sizes = {}
    for layer in layers:
        weight, scales, settings = (
            tensors.get(f"{layer}.{key}") for key in ("weight", "weight_scale", descriptor.NAME)
        )
        try:
            if settings is None:
                sizes[layer] = descriptor.group_size_in(listed.get(layer) or listed.get(layer.split(".", 2)[-1]))
            else:
                sizes[layer] = descriptor.decode(settings)
            if weight is None or scales is None or weight.dtype != torch.int8 or weight.dim() != 2:
                raise ValueError("it has no matrix of int8 with scales")
            if weight.shape[1] % sizes[layer] or scales.numel() not in (1, len(weight)):
                raise ValueError("its group size or its scales do not fit its weight")
        except ValueError as error:
            raise UserError(f"{path} holds scaled 8-bit weights that cannot be used: in {layer}, {error}") from error
    return sizes


def weight_of(layer: str, group_size: int, read: Callable[[str], Any]) -> Int8Weight:
    from systolic.quantization.layer import scales_by_row

    values = read(f"{layer}.weight")
    return Int8Weight(values, scales_by_row(read(f"{layer}.weight_scale"), len(values)), group_size)


class Filler:
    """Gives a model without weights its tensors. With `quantize` false, only what arrives in 8 bits is kept so."""

    def __init__(
        self, model: Any, dtype: Any, device: str, quantize: bool, share: Callable[[str, Any], Any] | None = None
    ) -> None:
        import torch

        from systolic.quantization import selection

        self._model, self._dtype, self._device, self._quantize = model, dtype, device, quantize
        # Transformers keeps these modules in f32 only when the rest are in f16.
        always = hasattr(model, "register_to_config")
        self._wide = set(model._keep_in_fp32_modules or ()) if always or dtype == torch.float16 else set()
        for path, module in model.named_modules():
            if path.rpartition(".")[2] in self._wide:
                module.float()
        self._layers = selection.quantizable(model)
        self._share = share  # the result of `sharding.divide`, if the model is sharded

    def takes_in_8_bits(self, name: str, tensor: Any) -> bool:
        path, _, leaf = name.rpartition(".")
        return leaf == "weight" and path in self._layers and (self._quantize or isinstance(tensor, Int8Weight))

    def set(self, name: str, tensor: Any) -> None:
        """The tensor is copied, so that it does not keep its file mapped."""
        import torch

        from systolic.quantization import convert, op
        from systolic.quantization.sharding import from_local_like, is_distributed

        path, _, leaf = name.rpartition(".")
        module = self._model.get_submodule(path)
        empty, in_8_bits = getattr(module, leaf), self.takes_in_8_bits(name, tensor)
        if tensor.shape != empty.shape:
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, not {list(empty.shape)}")
        if in_8_bits and not is_distributed(empty):
            convert.convert(module, {path: module})
            if not isinstance(tensor, Int8Weight):
                tensor = Int8Weight(*op.quantize_weight(tensor, module.group_size), module.group_size)
            values, scales = (each.to(self._device, copy=True) for each in tensor[:2])
            module.set_weight(values, scales, tensor.group_size)
            return
        tensor = tensor.dequantised() if isinstance(tensor, Int8Weight) else tensor
        tensor = self._share(name, tensor) if self._share and is_distributed(empty) else tensor
        dtype = torch.float32 if self._wide & set(name.split(".")) else self._dtype
        tensor = tensor.to(self._device, dtype if tensor.is_floating_point() else tensor.dtype, copy=True)
        tensor = from_local_like(tensor, empty) if is_distributed(empty) else tensor
        module.load_state_dict({leaf: tensor}, strict=False, assign=True)
        if in_8_bits:  # A shard is quantised on the device, where the ranks can agree on the scales of its rows.
            convert.convert(module, {path: module})


def _renaming(model: Any) -> Callable[[str], str | None]:
    """Returns a function from the name of a tensor in a file to that in a Transformers model.

    It gives None for a tensor that Transformers would also have to split, join or reorder.
    """
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

    rules, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]

    def rename(name: str) -> str | None:
        renamed, converter = rename_source_key(name, renamings, converters, model.base_model_prefix, state)
        return None if converter else renamed if renamed in state else name

    return rename


def load_folder(
    kind: Any, folder: Path, variant: str | None, dtype: Any, device: str, shards: Mapping[str, Any]
) -> Any:
    """Returns the quantised model, or None if it needs `from_pretrained`, as when its files are not safetensors.

    `shards` is empty, or holds the arguments with which `from_pretrained` would shard the model.
    """
    is_diffusers = hasattr(kind, "load_config")
    files = streaming.files_in(folder, variant, streaming.DIFFUSERS_STEM if is_diffusers else "model")
    if not files or json.loads((folder / "config.json").read_bytes()).get("quantization_config"):
        return None
    config = kind.load_config(folder) if is_diffusers else kind.config_class.from_pretrained(folder)
    with streaming.without_weights(dtype):
        model = kind.from_config(config) if is_diffusers else kind(config)
    share = sharding.divide(model, shards) if shards else None  # Transformers cannot shard weights that are tied.
    tie_weights = getattr(model, "tie_weights", lambda: None)
    tie_weights()
    needed = model.state_dict().keys() - getattr(model, "all_tied_weights_keys", {}).keys()
    rename: Callable[[str], str | None] = str if is_diffusers else _renaming(model)
    names = {
        file: {stored: name for stored in streaming.names_in(file) if (name := rename(stored)) and name in needed}
        for file in files
    }
    if {name for each in names.values() for name in each.values()} != needed:
        return None
    filler = Filler(model, dtype, device, quantize=True, share=share)
    for file in files:
        for batch in streaming.batches(file, list(names[file])):
            for stored, tensor in batch.items():
                filler.set(names[file][stored], tensor)
    tie_weights()
    return model.eval().to(device)


def _with_diffusers_names(model: Any, tensors: dict[str, Any]) -> dict[str, Any]:
    from diffusers.loaders import single_file_model

    if model.state_dict().keys() <= tensors.keys():
        return tensors
    entry = single_file_model.SINGLE_FILE_LOADABLE_CLASSES[
        single_file_model._get_single_file_loadable_mapping_class(type(model))
    ]
    convert: Any = entry["checkpoint_mapping_fn"]
    return dict(convert(checkpoint=tensors, config=model.config))


def load_file(file: Any, kind: Any, config: Path, dtype: Any, device: str, quantize: bool) -> Any:
    """Returns the Diffusers model in a WeightFile, or None if its converter does more than move rows about.

    Diffusers' converters split fused matrices and reorder their rows, and they copy all that they touch. So in place
    of each large matrix they are given a column with a label for each row, which tells where to read that row later.
    """
    import torch

    from systolic.quantization.selection import LEAST_FEATURES

    with streaming.without_weights(dtype):
        model = kind.from_config(kind.load_config(config))
    tensors = file.read("cpu")
    matrices = [
        name
        for name, each in tensors.items()
        if isinstance(each, Int8Weight)
        or (each.dim() == 2 and each.is_floating_point() and len(each) >= LEAST_FEATURES)
    ]
    for number, name in enumerate(matrices):
        tensors[name] = torch.arange(tensors[name].shape[0])[:, None] + (number << _ROW_BITS)
    try:
        tensors = _with_diffusers_names(model, tensors)
    except (IndexError, KeyError, RuntimeError, ValueError):
        return None
    wanted = {name: each for name, each in model.state_dict().items() if name in tensors}
    labelled = {
        name for name, each in wanted.items() if each.is_floating_point() and tensors[name].dtype == torch.int64
    }
    for name in labelled:
        if wanted[name].dim() != 2 or tensors[name].shape != (len(wanted[name]), 1):
            return None
        if len((tensors[name] >> _ROW_BITS).unique()) > 1:
            return None
    filler = Filler(model, dtype, device, quantize)
    for name in wanted:
        tensor = tensors.pop(name)
        if name in labelled:
            matrix = file.read_one(matrices[int(tensor[0]) >> _ROW_BITS])
            rows = tensor.flatten() % (1 << _ROW_BITS)
            tensor = matrix.rows(rows) if isinstance(matrix, Int8Weight) else matrix[rows]
        filler.set(name, tensor)
    return model.eval()


def quantize_rest(model: Any) -> Any:
    """Quantises the large layers that are still in floats. A part of a pipeline may well have none."""
    from systolic.quantization import convert, selection

    convert.convert(model, selection.quantizable(model))
    return model


def has_8_bit_layers(models: Any) -> bool:
    from systolic.quantization.layer import Int8Linear

    return any(isinstance(each, Int8Linear) for model in models for each in getattr(model, "modules", list)())
