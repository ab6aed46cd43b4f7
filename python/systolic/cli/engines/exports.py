"""The models of a pipeline as exported programs, each called as its pipeline calls it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection

MOST_BATCH = 63  # From 64 on, Diffusers' upsampling takes another branch.
MOST_TOKENS = 512  # of a prompt, in every pipeline that has T5
MOST_SIDE = 4096  # pixels


class Varying(NamedTuple):
    dim: Any  # a Dim, or a multiple of one
    example: int


_BATCH = Varying(Dim("batch", min=1, max=MOST_BATCH), 2)
_WORDS = Varying(Dim("text_tokens", min=1, max=MOST_TOKENS), 7)


class _Exporter:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._shapes: Any = ShapesCollection()

    def input(self, *sizes: int | Varying, dtype: torch.dtype | None = None) -> torch.Tensor:
        examples = [size.example if isinstance(size, Varying) else size for size in sizes]
        tensor = torch.zeros(examples, dtype=dtype or self._model.dtype)
        self._shapes[tensor] = {axis: size.dim for axis, size in enumerate(sizes) if isinstance(size, Varying)}
        return tensor

    def export(self, *args: Any, **kwargs: Any) -> ExportedProgram:
        return torch.export.export(
            self._model, args, kwargs, dynamic_shapes=self._shapes, prefer_deferred_runtime_asserts_over_guards=True
        )


def _sides(step: int, most: int) -> tuple[Varying, Varying]:
    """Returns the varying height and width of latents, which are multiples of `step`."""
    height, width = (Dim(name, min=1, max=most // step) for name in ("height", "width"))
    if step == 1:
        return Varying(height, 3), Varying(width, 5)
    return Varying(step * height, step * 3), Varying(step * width, step * 4)


class _Wrapper(torch.nn.Module):
    """Gives a model another `forward`, and leaves its weights the names that they have."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self._modules.update(model._modules)
        self._call, self.dtype = call, model.dtype


class _Encoding(_Wrapper):
    """A text encoder takes its options as **kwargs, beside which torch.export loses track of dynamic shapes."""

    def forward(self, input_ids: torch.Tensor, output_hidden_states: bool) -> Any:
        return self._call(input_ids, output_hidden_states=output_hidden_states)


class _Decoding(_Wrapper):
    def forward(self, z: torch.Tensor, return_dict: bool) -> Any:
        return self._call(z, return_dict=return_dict)


def _text_encoder(model: Any, every_layer: bool = False) -> ExportedProgram:
    exporter = _Exporter(_Encoding(model, model.__call__))
    most = getattr(model.config, "max_position_embeddings", MOST_TOKENS)
    words = Varying(Dim("text_tokens", min=1, max=most), most // 2)
    return exporter.export(exporter.input(_BATCH, words, dtype=torch.int64), output_hidden_states=every_layer)


def _decoder(pipe: Any) -> ExportedProgram:
    exporter = _Exporter(_Decoding(pipe.vae, pipe.vae.decode))
    sides = _sides(1, MOST_SIDE // pipe.vae_scale_factor)
    return exporter.export(exporter.input(_BATCH, pipe.vae.config.latent_channels, *sides), return_dict=False)


def _flux_transformer(pipe: Any) -> ExportedProgram:
    exporter, config = _Exporter(pipe.transformer), pipe.transformer.config
    patches = Varying(Dim("image_tokens", min=1, max=(MOST_SIDE // pipe.vae_scale_factor // 2) ** 2), 12)
    return exporter.export(
        hidden_states=exporter.input(_BATCH, patches, config.in_channels),
        encoder_hidden_states=exporter.input(_BATCH, _WORDS, config.joint_attention_dim),
        pooled_projections=exporter.input(_BATCH, config.pooled_projection_dim),
        timestep=exporter.input(_BATCH),
        img_ids=exporter.input(patches, 3),
        txt_ids=exporter.input(_WORDS, 3),
        guidance=exporter.input(_BATCH, dtype=torch.float32) if config.guidance_embeds else None,
        return_dict=False,
    )


def _sd3_transformer(pipe: Any) -> ExportedProgram:
    exporter, config = _Exporter(pipe.transformer), pipe.transformer.config
    sides = _sides(config.patch_size, config.pos_embed_max_size * config.patch_size)
    words = Varying(Dim("text_tokens", min=1, max=pipe.tokenizer_max_length + MOST_TOKENS), 7)
    return exporter.export(
        hidden_states=exporter.input(_BATCH, config.in_channels, *sides),
        encoder_hidden_states=exporter.input(_BATCH, words, config.joint_attention_dim),
        pooled_projections=exporter.input(_BATCH, config.pooled_projection_dim),
        timestep=exporter.input(_BATCH, dtype=torch.float32),
        return_dict=False,
    )


def _unet(pipe: Any) -> ExportedProgram:
    exporter, config = _Exporter(pipe.unet), pipe.unet.config
    sides = _sides(2**pipe.unet.num_upsamplers, MOST_SIDE // pipe.vae_scale_factor)
    scheduler = type(pipe.scheduler).from_config(pipe.scheduler.config)
    scheduler.set_timesteps(4)
    options: dict[str, Any] = {}
    if config.time_cond_proj_dim:
        options["timestep_cond"] = exporter.input(_BATCH, config.time_cond_proj_dim)
    if config.addition_embed_type == "text_time":
        pooled = pipe.text_encoder_2.config.projection_dim
        times = (config.projection_class_embeddings_input_dim - pooled) // config.addition_time_embed_dim
        options["added_cond_kwargs"] = {
            "text_embeds": exporter.input(_BATCH, pooled),
            "time_ids": exporter.input(_BATCH, times),
        }
    return exporter.export(
        exporter.input(_BATCH, config.in_channels, *sides),
        exporter.input(dtype=scheduler.timesteps.dtype),
        exporter.input(_BATCH, _WORDS, config.cross_attention_dim),
        **options,
        return_dict=False,
    )


_TWO_CLIPS: dict[str, Callable[[Any], ExportedProgram]] = {
    "text_encoder": lambda pipe: _text_encoder(pipe.text_encoder, every_layer=True),
    "text_encoder_2": lambda pipe: _text_encoder(pipe.text_encoder_2, every_layer=True),
}

# Each kind of pipeline has a function here for every part that becomes an engine.
EXPORTS: dict[str, dict[str, Callable[[Any], ExportedProgram]]] = {
    "FluxPipeline": {
        "text_encoder": lambda pipe: _text_encoder(pipe.text_encoder),
        "text_encoder_2": lambda pipe: _text_encoder(pipe.text_encoder_2),
        "transformer": _flux_transformer,
        "vae": _decoder,
    },
    "StableDiffusion3Pipeline": {
        **_TWO_CLIPS,
        "text_encoder_3": lambda pipe: _text_encoder(pipe.text_encoder_3),
        "transformer": _sd3_transformer,
        "vae": _decoder,
    },
    "StableDiffusionPipeline": {
        "text_encoder": lambda pipe: _text_encoder(pipe.text_encoder),
        "unet": _unet,
        "vae": _decoder,
    },
    "StableDiffusionXLPipeline": {**_TWO_CLIPS, "unet": _unet, "vae": _decoder},
}


class _Constants(torch.nn.Module):
    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self) -> dict[str, torch.Tensor | None]:
        return dict(self._buffers)


def flux_prompt(pipe: Any, arguments: dict[str, Any]) -> ExportedProgram:
    """Exports a program with no inputs, which gives all that the pipeline would feed its transformer and its VAE."""
    steps = []

    def note(**inputs: Any) -> tuple[torch.Tensor]:
        steps.append(inputs)
        return (torch.zeros_like(inputs["hidden_states"]),)

    pipe.transformer.forward = note
    pipe.set_progress_bar_config(disable=True)
    pipe(**arguments, output_type="latent")
    tensors = {name: value for name, value in steps[0].items() if torch.is_tensor(value) and name != "timestep"}
    default = pipe.default_sample_size * pipe.vae_scale_factor
    tensors |= {
        "latents": tensors["hidden_states"],
        "timesteps": torch.cat([step["timestep"] for step in steps]),
        "sigmas": pipe.scheduler.sigmas,
        "vae_scale": torch.tensor([pipe.vae.config.scaling_factor]),
        "vae_shift": torch.tensor([pipe.vae.config.shift_factor]),
        "latent_size": torch.tensor(
            [arguments.get(side, default) // pipe.vae_scale_factor for side in ("height", "width")]
        ),
    }
    del tensors["hidden_states"]
    return torch.export.export(_Constants({name: tensor.cpu() for name, tensor in tensors.items()}), ())
