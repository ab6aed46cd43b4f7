"""Which of Diffusers' schedulers a name stands for, and which models each of them suits."""

import copy
import inspect
from typing import Any, NamedTuple

from systolic.pictures.errors import RequestError
from systolic.pictures.loading.model import Model, calls, parameters_of
from systolic.pictures.options import SCHEDULERS


class Choice(NamedTuple):
    name: str  # This is the name of a class of Diffusers.
    changes: dict[str, Any]  # These are applied to the configuration of the model's own scheduler.


_FOR_DIFFUSION = {
    "ddim": "DDIMScheduler",
    "dpm": "DPMSolverMultistepScheduler",
    "euler": "EulerDiscreteScheduler",
    "euler-a": "EulerAncestralDiscreteScheduler",
    "heun": "HeunDiscreteScheduler",
    "lcm": "LCMScheduler",
    "unipc": "UniPCMultistepScheduler",
}
_SCALE_THE_INPUT = ("euler", "euler-a", "heun")  # The denoising loops of unconditional pipelines cannot use these.
_FLOW_SIGMAS = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}
_FOR_FLOW = {
    "dpm": Choice("DPMSolverMultistepScheduler", _FLOW_SIGMAS),
    "euler": Choice("FlowMatchEulerDiscreteScheduler", {"stochastic_sampling": False}),
    "euler-a": Choice("FlowMatchEulerDiscreteScheduler", {"stochastic_sampling": True}),
    "heun": Choice("FlowMatchHeunDiscreteScheduler", {}),
    "lcm": Choice("FlowMatchLCMScheduler", {}),
    "unipc": Choice("UniPCMultistepScheduler", _FLOW_SIGMAS),
}
# Other flow pipelines hand their scheduler a list of sigmas, which Heun's method and DPM-Solver++ do not take.
_LEAVE_THE_SIGMAS = ("StableDiffusion3", "Wan", "Sana")


def _own(model: Model) -> tuple[str, dict[str, Any]]:
    return str(model.parts.get("scheduler", [None, None])[1]), model.config("scheduler", "scheduler_config.json")


def is_flow(name: str, config: dict[str, Any]) -> bool:
    """Tells whether a scheduler of this class and configuration follows a flow-matching model."""
    return name.startswith("FlowMatch") or config.get("prediction_type") == "flow_prediction"


def _suiting_flow(pipeline: Any, config: dict[str, Any]) -> dict[str, Choice]:
    is_dynamic = bool(config.get("use_dynamic_shifting"))
    unsuited = set()
    if is_dynamic or not pipeline.__name__.startswith(_LEAVE_THE_SIGMAS):
        # FluxPipeline withholds its sigmas from DPM-Solver++, which then needs the shift that depends on the size.
        unsuited |= {"heun"} if is_dynamic and pipeline.__name__ == "FluxPipeline" else {"heun", "dpm"}
    if "strength" in parameters_of(pipeline):  # These two cannot add noise to a picture in the way of flow matching.
        unsuited |= {"dpm", "unipc"}
    shift = config.get("flow_shift") or config.get("shift", 1.0)
    return {
        name: Choice(each.name, each.changes | {"shift" if each.name.startswith("FlowMatch") else "flow_shift": shift})
        for name, each in _FOR_FLOW.items()
        if name not in unsuited
    }


def _suiting(model: Model, pipeline: Any) -> dict[str, Choice]:
    import diffusers

    own, config = _own(model)
    if is_flow(own, config):
        return _suiting_flow(pipeline, config)
    if not getattr(getattr(diffusers, own, None), "_compatibles", None) and own not in ("LCMScheduler", "TCDScheduler"):
        return {}
    unsuited = () if calls(pipeline, "scale_model_input") else _SCALE_THE_INPUT
    return {name: Choice(kind, {}) for name, kind in _FOR_DIFFUSION.items() if name not in unsuited}


def _takes_karras(name: str, for_flow: bool) -> bool:
    import diffusers

    kind = getattr(diffusers, name, object)
    # The multistep schedulers would space the sigmas of a diffusion model, which mean nothing to a flow.
    return "use_karras_sigmas" in inspect.signature(kind).parameters and for_flow == name.startswith("FlowMatch")


def choose(model: Model, pipeline: Any, name: str | None, karras: bool) -> Choice | None:
    """Returns None if the model's own scheduler serves as it is."""
    own, config = _own(model)
    if not name and not karras:
        return None
    suiting = _suiting(model, pipeline)
    if name and name not in suiting:
        others = f"; choose among {', '.join(each for each in SCHEDULERS if each in suiting)}" if suiting else ""
        raise RequestError(f"`scheduler` {name} cannot replace the {own} of {model.name} here{others}", "scheduler")
    choice = suiting[name] if name else Choice(own, {})
    if not karras:
        return choice
    if not _takes_karras(choice.name, is_flow(own, config)):
        able = [key for key, each in suiting.items() if _takes_karras(each.name, is_flow(own, config))]
        others = f"; with `karras`, choose a `scheduler` among {', '.join(able)}" if able else ""
        raise RequestError(f"the {choice.name} has no Karras sigmas for {model.name}{others}", "karras")
    return Choice(choice.name, choice.changes | {"use_karras_sigmas": True})


def check_steps(model: Model, choice: Choice | None, steps: int) -> None:
    """The schedulers of diffusion models choose among the timesteps of training, and LCM's among fewer still."""
    own, config = _own(model)
    if is_flow(own, config) or "num_train_timesteps" not in config:
        return
    most = config["num_train_timesteps"] - config.get("steps_offset", 0)
    if (choice.name if choice else own) == "LCMScheduler":
        most = config.get("original_inference_steps", 50)
    if steps > most:
        raise RequestError(f"{model.name} takes at most {most} steps with this scheduler", "steps")


def make(own: Any, choice: Choice | None) -> Any:
    """Returns a new scheduler, since a scheduler remembers the steps that it has taken."""
    import diffusers

    return getattr(diffusers, choice.name).from_config(own.config, **choice.changes) if choice else copy.deepcopy(own)
