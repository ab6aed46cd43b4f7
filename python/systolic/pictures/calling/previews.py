"""Makes a rough picture of what the denoiser expects at a step, without running the decoder on it.

The colour of a patch is close to a linear function of its latent. That function is fitted once for each VAE, by
decoding a few random latents, so previews need no table for each model.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from systolic.pictures.calling.schedulers import is_flow
from systolic.pictures.request import Size

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

_LONGEST_SIDE = 256
_PROBES, _PROBE_SIDE = 12, 2  # The fit decodes a square of 12 by 12 probes, each a patch of 2 by 2 equal latents.


def denoised(scheduler: Any, output: Tensor, timestep: Any, sample: Tensor) -> Tensor:
    """Returns the clean latents that the denoiser's output implies, for the first picture, on the CPU."""
    output, sample = (each[:1].cpu().float() for each in (output[:, : sample.shape[1]], sample))
    config, time = scheduler.config, float(timestep.flatten()[0] if hasattr(timestep, "flatten") else timestep)
    last = int(config.num_train_timesteps)
    if is_flow(type(scheduler).__name__, config):
        return sample - time / last * output
    if not hasattr(scheduler, "alphas_cumprod"):
        return sample
    alpha = float(scheduler.alphas_cumprod[min(int(time), last - 1)])
    signal, noise = math.sqrt(max(alpha, 1e-8)), math.sqrt(1 - alpha)
    if scheduler.init_noise_sigma != 1:  # These schedulers keep the signal at full strength, and add noise to it.
        sample = sample * signal
    if config.get("prediction_type") == "v_prediction":
        return signal * sample - noise * output
    return output if config.get("prediction_type") == "sample" else (sample - noise * output) / signal


def _for_decoder(vae: Any, latents: Tensor) -> Tensor:
    """Undoes the normalisation in which the denoiser sees the latents."""
    import torch

    config = vae.config
    if hasattr(vae, "bn"):  # FLUX.2 keeps statistics for each of the four latents of a patch.
        mean, variance = (each.cpu().float().view(-1, 4).mean(1) for each in (vae.bn.running_mean, vae.bn.running_var))
        deviation = variance.sqrt()
    else:
        mean = torch.tensor(getattr(config, "latents_mean", None) or getattr(config, "shift_factor", None) or 0.0)
        deviation = torch.tensor(getattr(config, "latents_std", None) or 1.0) / getattr(config, "scaling_factor", 1.0)
    return torch.addcmul(mean.view(-1, 1, 1), latents, deviation.view(-1, 1, 1))


def _fit(pipe: Any, channels: int) -> Tensor:
    """Returns the matrix that takes a latent, with a 1 appended, to its colour."""
    import torch
    from torch.nn import functional

    vae = pipe.vae
    probes = torch.randn(1, channels, _PROBES, _PROBES, generator=torch.Generator().manual_seed(0)) / 2
    latents = _for_decoder(vae, functional.interpolate(probes, scale_factor=_PROBE_SIDE))
    if hasattr(vae.config, "temperal_downsample"):  # Wan's VAE, which Qwen-Image shares, decodes frames.
        latents = latents.unsqueeze(2)
    pixels = vae.decode(latents.to(pipe._execution_device, vae.dtype), return_dict=False)[0].cpu().float()
    colours = functional.adaptive_avg_pool2d(pixels.nan_to_num().flatten(1, -3)[:, :3], _PROBES)
    return _with_ones(probes[0].flatten(1).T).pinverse() @ colours[0].flatten(1).T


def _with_ones(latents: Tensor) -> Tensor:
    from torch.nn import functional

    return functional.pad(latents, (0, 1), value=1)


def _as_grid(latents: Tensor, size: Size, scale: int) -> Tensor | None:
    """Returns one picture's latents as channels, rows and columns, or None if their layout is unknown."""
    from torch.nn import functional

    if latents.dim() > 3:
        return latents[0] if latents.dim() == 4 else latents[0, :, 0]
    rows, columns = size.height // scale // 2, size.width // scale // 2
    if latents.shape[1] != rows * columns or latents.shape[2] % 4:
        return None
    return functional.pixel_shuffle(latents[0].T.unflatten(1, (rows, columns)), 2)  # FLUX packs patches of 2 by 2.


class Previewer:
    """It serves the pipelines that share one VAE."""

    def __init__(self, latent_scale: int) -> None:
        self._scale = latent_scale
        self._colours: Tensor | None = None

    def picture(self, pipe: Any, latents: Tensor, size: Size) -> Image | None:
        import PIL.Image

        grid = _as_grid(latents, size, self._scale)
        if grid is None:
            return None
        values = grid.permute(1, 2, 0)
        if hasattr(pipe, "vae"):
            if self._colours is None:
                self._colours = _fit(pipe, len(grid))
            values = _with_ones(values) @ self._colours
        elif len(grid) != 3:
            return None
        image = PIL.Image.fromarray((values.nan_to_num().clamp(-1, 1) * 127.5 + 127.5).round().byte().numpy())
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return image
