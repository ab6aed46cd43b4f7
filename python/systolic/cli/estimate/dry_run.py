"""Runs a pipeline whose models have no weights, to see what each of them is asked to do.

The pipeline's own code runs on the CPU, on zeros, since schedulers look at their tensors. Only its models are on the
meta device.
"""

import functools
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import diffusers
import tokenizers
import torch
import transformers

from systolic import _C
from systolic.adapters.torch_private import tree_map_only
from systolic.cli.estimate.tally import Tally, Usage
from systolic.errors import UserError, describe
from systolic.pictures.loading import context, int8
from systolic.pictures.loading.model import Model
from systolic.pictures.loading.parts import class_of, has_weights
from systolic.pictures.options import is_quantizable

# With its end token, this prompt is 64 tokens long. That matters only to pipelines that do not pad the prompt.
PROMPT = "word " * 63
# Some pipelines and schedulers cannot take fewer steps, unless that is their default.
_MOST_STEPS = 4
_LONGEST_PROMPT = 512
# A buffer up to this size is given zeros, since pipelines read some, such as the statistics of the latents.
_SMALL_BUFFER = 1 << 16


@dataclass
class Component:
    name: str
    module: Any
    usage: Usage
    tokens: dict[str, int] = field(default_factory=dict)  # of each input that context parallelism would divide


class _Decoded(Exception):
    """Ends the run once the image is decoded: what follows is on the CPU, and as large as the image."""


class _Steps:
    """Counts the steps that the scheduler has taken."""

    def __init__(self, scheduler: Any) -> None:
        self.taken = 0
        if step := getattr(scheduler, "step", None):

            @functools.wraps(step)
            def counted(*args: Any, **kwargs: Any) -> Any:
                self.taken += 1
                return step(*args, **kwargs)

            scheduler.step = counted


def _hollow_model(kind: Any, config: dict[str, Any], dtype: torch.dtype) -> Any:
    with torch.device("meta"):
        model = kind.from_config(config) if hasattr(kind, "from_config") else kind(kind.config_class.from_dict(config))
    torch.nn.Module.to(model, dtype)
    # Transformers keeps these modules in f32 only when the rest are in f16.
    kept = model._keep_in_fp32_modules if dtype == torch.float16 or hasattr(kind, "from_config") else None
    for path, module in model.named_modules():
        if set(path.split(".")) & set(kept or ()):
            module.float()
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.numel() <= _SMALL_BUFFER:
                setattr(module, name, torch.zeros_like(buffer, device="cpu"))
    return model.eval()


def _tokenizer(model: Model, part: str) -> Any:
    """Makes a tokenizer of the real one's length that knows no word. It adds an end token, so no prompt is empty."""
    encoder = model.config(part.replace("tokenizer", "text_encoder"))
    stated = model.config(part, "tokenizer_config.json").get("model_max_length", _LONGEST_PROMPT)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "<unk>": 1}, unk_token="<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing("$A <unk>", special_tokens=[("<unk>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        model_max_length=min(stated, encoder.get("max_position_embeddings", stated), _LONGEST_PROMPT),
        chat_template=PROMPT,
    )


def _part(model: Model, part: str, dtype: torch.dtype) -> Any:
    if part.startswith(("tokenizer", "processor")):
        return _tokenizer(model, part)
    if part in {"feature_extractor", "image_processor"}:
        return None
    kind = class_of(model.parts[part])
    is_model = issubclass(kind, torch.nn.Module)
    filename = "config.json" if is_model else kind.config_name
    config = model.config(part, filename)
    if not config:
        raise UserError(f"{model.name} has no {part}/{filename}")
    return _hollow_model(kind, config, dtype) if is_model else kind.from_config(config)


def weight_bytes(model: Model, dtype: torch.dtype, quantize: bool) -> int:
    """Returns the bytes of all the pipeline's weights, without running it."""
    with warnings.catch_warnings(action="ignore"):
        modules = {part: _part(model, part, dtype) for part, entry in model.parts.items() if has_weights(entry)}
    for part, module in modules.items():
        if quantize and is_quantizable(part):
            int8.quantize_rest(module)
    return sum(weight.nbytes for module in modules.values() for weight in module.state_dict().values())


def _counted(method: Callable[..., Any], tally: Tally, steps: _Steps, is_last: bool) -> Callable[..., Any]:
    """Counts the calls of the first step that has any. In later steps, the last answer is given again."""
    counted_step, answer = None, None

    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal counted_step, answer
        if counted_step not in (None, steps.taken):
            return answer
        counted_step, answer = steps.taken, None  # An answer may hold a cache, which the pipeline has dropped.
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.to("meta") if x.is_floating_point() else x, (args, kwargs)
        )
        with tally.call((args, kwargs)):
            result = method(*args, **kwargs)
        if is_last:
            raise _Decoded
        answer = tree_map_only(torch.Tensor, lambda x: torch.zeros((), dtype=x.dtype).expand(x.shape), result)
        return answer

    return run


def _watch(name: str, module: Any, chip: _C.Chip, steps: _Steps) -> Component:
    tally = Tally(module, chip)
    entry = "decode" if hasattr(module, "decode") else "forward"
    setattr(module, entry, _counted(getattr(module, entry), tally, steps, entry == "decode"))
    component = Component(name, module, tally.usage)
    if getattr(module, "_cp_plan", None):
        module.register_forward_pre_hook(
            lambda _module, _args, given: component.tokens.update(context.split_lengths(module, given)),
            with_kwargs=True,
        )
    return component


def _assemble(model: Model, parts: dict[str, Any]) -> Any:
    cpu = torch.device("cpu")
    kind: Any = type(model.pipeline.__name__, (model.pipeline,), {"device": cpu, "_execution_device": cpu})
    expected, optional = map(set, kind._get_signature_keys(kind))
    given = dict.fromkeys(expected) | {key: value for key, value in model.index.items() if key in optional - expected}
    given |= {part: each for part, each in parts.items() if part in expected | optional and part != "safety_checker"}
    pipe = kind(**given)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def run(
    model: Model, chip: _C.Chip, dtype: torch.dtype, arguments: dict[str, Any], quantize: bool = False
) -> list[Component]:
    """A component that the run does not reach, such as a safety checker, has its weights and no calls."""
    diffusers.utils.logging.set_verbosity_error()
    transformers.utils.logging.set_verbosity_error()
    parts = {}
    usual = getattr(model.parameters.get("num_inference_steps"), "default", None)
    count = min(usual, _MOST_STEPS) if isinstance(usual, int) else _MOST_STEPS
    offered = {"prompt": PROMPT, "num_inference_steps": count, "output_type": "pt", **arguments}
    with warnings.catch_warnings(action="ignore"):
        for part in model.parts:
            try:
                parts[part] = _part(model, part, dtype)
            except UserError:
                raise
            except Exception as error:
                raise UserError(f"cannot build the {part} of {model.name}: {describe(error)}") from error
            if quantize and is_quantizable(part):
                int8.quantize_rest(parts[part])
        steps = _Steps(parts.get("scheduler"))
        models = {name: each for name, each in parts.items() if isinstance(each, torch.nn.Module)}
        components = [_watch(name, each, chip, steps) for name, each in models.items()]
        try:
            with torch.inference_mode(), suppress(_Decoded):
                _assemble(model, parts)(**{key: value for key, value in offered.items() if key in model.parameters})
        except Exception as error:
            raise UserError(f"cannot follow {model.name} without its weights: {describe(error)}") from error
    return components
