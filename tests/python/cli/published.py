"""The configuration files of four published pipelines, as far as they decide sizes."""

import json

_CLIP_L = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12}
_CLIP_G = {"hidden_size": 1280, "intermediate_size": 5120, "num_attention_heads": 20, "num_hidden_layers": 32}
_T5_XXL = (
    "transformers",
    "T5EncoderModel",
    {"d_model": 4096, "d_ff": 10240, "num_heads": 64, "num_layers": 24, "feed_forward_proj": "gated-gelu"},
)
_CLIP_TOKENIZER = ("transformers", "CLIPTokenizer", {"model_max_length": 77})
_T5_TOKENIZER = ("transformers", "T5TokenizerFast", {"model_max_length": 512})
_SCHEDULER = ("diffusers", "FlowMatchEulerDiscreteScheduler", {"shift": 3.0})
_VAE = {
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "block_out_channels": [128, 256, 512, 512],
    "layers_per_block": 2,
}
_FLOW_VAE = (
    "diffusers",
    "AutoencoderKL",
    _VAE | {"latent_channels": 16, "shift_factor": 0.1, "use_quant_conv": False, "use_post_quant_conv": False},
)
_SD35 = {
    "num_layers": 24,
    "num_attention_heads": 24,
    "caption_projection_dim": 1536,
    "patch_size": 2,
    "pos_embed_max_size": 384,
    "dual_attention_layers": list(range(13)),
    "qk_norm": "rms_norm",
}
_MISTRAL_SMALL = {
    "text_config": {
        "model_type": "mistral",
        "hidden_size": 5120,
        "intermediate_size": 32768,
        "head_dim": 128,
        "num_hidden_layers": 40,
        "vocab_size": 131072,
        "sliding_window": None,
    },
    "tie_word_embeddings": False,
}

PIPELINES = {
    "StableDiffusion3Pipeline": {
        "scheduler": _SCHEDULER,
        "text_encoder": ("transformers", "CLIPTextModelWithProjection", _CLIP_L | {"projection_dim": 768}),
        "text_encoder_2": ("transformers", "CLIPTextModelWithProjection", _CLIP_G | {"projection_dim": 1280}),
        "text_encoder_3": _T5_XXL,
        "tokenizer": _CLIP_TOKENIZER,
        "tokenizer_2": _CLIP_TOKENIZER,
        "tokenizer_3": _T5_TOKENIZER,
        "transformer": ("diffusers", "SD3Transformer2DModel", _SD35),
        "vae": _FLOW_VAE,
    },
    "FluxPipeline": {
        "scheduler": _SCHEDULER,
        "text_encoder": ("transformers", "CLIPTextModel", _CLIP_L),
        "text_encoder_2": _T5_XXL,
        "tokenizer": _CLIP_TOKENIZER,
        "tokenizer_2": _T5_TOKENIZER,
        "transformer": ("diffusers", "FluxTransformer2DModel", {"in_channels": 64, "num_attention_heads": 24}),
        "vae": _FLOW_VAE,
    },
    "Flux2Pipeline": {
        "scheduler": _SCHEDULER,
        "text_encoder": ("transformers", "Mistral3ForConditionalGeneration", _MISTRAL_SMALL),
        "tokenizer": ("transformers", "PixtralProcessor", {}),
        "transformer": ("diffusers", "Flux2Transformer2DModel", {"in_channels": 128, "num_attention_heads": 48}),
        "vae": ("diffusers", "AutoencoderKLFlux2", _VAE | {"latent_channels": 32}),
    },
    # Wan 2.1 with 14 billion parameters, which are the defaults of its classes.
    "WanPipeline": {
        "scheduler": _SCHEDULER,
        "text_encoder": ("transformers", "UMT5EncoderModel", _T5_XXL[2] | {"vocab_size": 256384}),
        "tokenizer": _T5_TOKENIZER,
        "transformer": ("diffusers", "WanTransformer3DModel", {"num_attention_heads": 40}),
        "vae": ("diffusers", "AutoencoderKLWan", {"z_dim": 16}),
    },
}


def write(pipeline, folder):
    index = {"_class_name": pipeline}
    for part, (library, name, config) in PIPELINES[pipeline].items():
        index[part] = [library, name]
        kind = part.split("_")[0]
        (folder / part).mkdir(parents=True)
        filename = f"{kind}_config.json" if kind in {"scheduler", "tokenizer"} else "config.json"
        (folder / part / filename).write_text(json.dumps(config))
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder
