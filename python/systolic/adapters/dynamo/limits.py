"""Lets Dynamo compile a frame of this device for many static shapes. Its own limit is 8, an error with `fullgraph`."""

from typing import Any

from torch._dynamo import config

from systolic.adapters.dynamo import _frames

AFTER = "systolic.compiler"

_LIMITS = {"recompile_limit": 256, "accumulated_recompile_limit": 4096}


class _Default(int):
    """Tells a limit that nobody has set from an equal one of the user's, even after `config.patch` has put it back."""


def _unset_limits(_: Any) -> dict[str, Any]:
    return {name: limit for name, limit in _LIMITS.items() if isinstance(getattr(config, name), _Default)}


for _name in _LIMITS:
    _entry = config._config[_name]  # type: ignore[attr-defined]
    _entry.default = _Default(_entry.default)
    if getattr(config, _name) == _entry.default:  # an earlier `config.patch`, as in torch.cond, leaves it as if set
        setattr(config, _name, _entry.default)
_frames.before_compiling(_unset_limits)
