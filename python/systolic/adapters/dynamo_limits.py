"""Lets Dynamo compile a frame of this device for many static shapes. Its own limit is 8, an error with `fullgraph`."""

import functools
from typing import Any

from torch._dynamo import config, convert_frame

from systolic.adapters import replace
from systolic.adapters._frames import is_ours

AFTER = "systolic.compiler"

_LIMITS = {"recompile_limit": 256, "accumulated_recompile_limit": 4096}
_compile_frame = convert_frame._compile


class _Default(int):
    """Tells a limit that nobody has set from an equal one of the user's, even after `config.patch` has put it back."""


@functools.wraps(_compile_frame)
def _compile_with_limits(*args: Any, **kwargs: Any) -> Any:
    _, _, variables, _, _, backend, *_ = args
    unset = {name: limit for name, limit in _LIMITS.items() if isinstance(getattr(config, name), _Default)}
    with config.patch(unset if is_ours(backend, variables) else {}):
        return _compile_frame(*args, **kwargs)


for _name in _LIMITS:
    _entry = config._config[_name]  # type: ignore[attr-defined]
    _entry.default = _Default(_entry.default)
    if getattr(config, _name) == _entry.default:  # an earlier `config.patch`, as in torch.cond, leaves it as if set
        setattr(config, _name, _entry.default)
replace(convert_frame, "_compile", _compile_with_limits)
