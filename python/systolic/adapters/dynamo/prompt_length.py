"""Has Dynamo leave a size open once it has changed, even with `dynamic=False`, in models whose prompts are not padded.

Otherwise nearly every prompt would trace the model again. Programs are made for each shape in either case.
"""

import re
from typing import Any

from systolic.adapters.dynamo import _frames

AFTER = "systolic.compiler"

_UNPADDED = re.compile(r"diffusers\.models\.(transformers|controlnets)\.\w*(qwenimage|z_image)")


def _settings(variables: Any) -> dict[str, Any]:
    kinds = {base for module in _frames.modules(variables) for base in type(module).__mro__}
    return {"automatic_dynamic_shapes": True} if any(_UNPADDED.match(kind.__module__) for kind in kinds) else {}


_frames.before_compiling(_settings)
