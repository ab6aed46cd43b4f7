"""Loads a text encoder from one GGUF or safetensors file.

Transformers can read GGUF, but it dequantises the whole model. Here the linear layers stay quantised, in the layers
that Diffusers has for its own models.
"""

import re
from pathlib import Path
from typing import Any

from systolic.errors import UserError
from systolic.pictures.loading import int8, parts, streaming
from systolic.pictures.loading.files import WeightFile, dequantised

# Files and releases of Transformers differ in the wrappers that they put before a tensor's name.
_WRAPPERS = re.compile(r"^((text_encoders\.\w+|cond_stage_model|transformer|text_model|language_model|model)\.)+")
# These are the architectures of llama.cpp whose tensors are stored as Transformers has them, but for their names.
_RENAMED = ("t5", "t5encoder", "qwen2", "qwen2vl", "qwen3", "qwen3vl")
# In these, the rows of the queries and keys are also interleaved.
_INTERLEAVED = ("llama", "mistral3")
# A file of a language model may lack these, and encoding a text does not need them.
_UNNEEDED = ("lm_head", "visual", "vision_tower", "multi_modal_projector")


def _short(name: str) -> str:
    return _WRAPPERS.sub("", name)


def _in_halves(weight: Any, heads: int) -> Any:
    """Puts each head's even rows before its odd ones. Quantised blocks lie within rows, so they can be moved too."""
    return weight.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)


def _tensors_by_name(file: WeightFile, model: Any, device: str) -> dict[str, Any]:
    """Returns the file's tensors under the names that the model has for them."""
    tensors = {_short(name): tensor for name, tensor in file.read(device).items()}
    names = {name: _short(name) for name in model.state_dict()}
    if file.is_gguf and "token_embd.weight" in tensors:
        import gguf

        if file.architecture not in (*_RENAMED, *_INTERLEAVED):
            raise UserError(f"{file.path} holds a {file.architecture} model, which cannot be read as a text encoder")
        config = model.config.get_text_config()
        architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == file.architecture)
        table = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
        for name, short in names.items():
            spellings = (table.get_name(each, (".weight", ".bias")) for each in (f"model.{short}", short))
            names[name] = next(filter(None, spellings), short)
        if file.architecture in _INTERLEAVED:
            for suffix, heads in (("q", config.num_attention_heads), ("k", config.num_key_value_heads)):
                tensors |= {k: _in_halves(v, heads) for k, v in tensors.items() if k.endswith(f".attn_{suffix}.weight")}
    return {name: tensors[stored] for name, stored in names.items() if stored in tensors}


def _set_weight(model: Any, name: str, tensor: Any, dtype: Any, device: str) -> None:
    import torch

    path, _, leaf = name.rpartition(".")
    layer = model.get_submodule(path)
    # T5 casts the input of these layers to the dtype of their weights, so they cannot hold quantised blocks.
    is_wide = path.rpartition(".")[2] in (model._keep_in_fp32_modules or ())
    if hasattr(tensor, "quant_type") and leaf == "weight" and isinstance(layer, torch.nn.Linear) and not is_wide:
        from diffusers.quantizers.gguf.utils import GGUFLinear

        with streaming.without_weights(dtype):
            quantised = GGUFLinear(layer.in_features, layer.out_features, layer.bias is not None, compute_dtype=dtype)
        quantised.weight, quantised.bias = tensor, layer.bias
        model.set_submodule(path, quantised)
        return
    values = dequantised(tensor).to(device)
    if values.is_floating_point():
        values = values.to(torch.float32 if is_wide and dtype == torch.float16 else dtype)
    layer.load_state_dict({leaf: values}, strict=False, assign=True)


def load(
    file: WeightFile,
    kind: Any,
    config: Path,
    part: str,
    dtype: Any,
    device: str,
    reads_images: bool,
    quantize: bool = False,
) -> Any:
    """Returns a text encoder that is configured by the config.json in the folder `config`."""
    import torch

    with streaming.without_weights(dtype):
        model = kind(kind.config_class.from_pretrained(config))
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    filler = int8.Filler(model, dtype, device, quantize and not file.is_gguf)
    for name, tensor in _tensors_by_name(file, model, device).items():
        if tuple(getattr(tensor, "quant_shape", tensor.shape)) != shapes[name]:
            raise UserError(f"{file.path} does not fit this model's {part}: {name} has another shape")
        if filler.takes_in_8_bits(name, tensor):
            filler.set(name, tensor)
        else:
            _set_weight(model, name, tensor, dtype, device)
    if kind.__name__.endswith("T5EncoderModel") and not model.shared.weight.is_meta:
        model.encoder.embed_tokens = model.shared
    for path, module in list(model.named_modules()):
        leaf = path.rpartition(".")[2]
        if leaf in (_UNNEEDED[:1] if reads_images else _UNNEEDED) and all(p.is_meta for p in module.parameters()):
            model.set_submodule(path, torch.nn.Identity())
    parts.check_complete(model, file.path, part)
    return model.eval().to(device)
