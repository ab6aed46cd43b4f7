"""Has Z-Image make its rotary tables before Dynamo traces it.

It would make them in its first call, inside `with torch.device("cpu")`, which Dynamo cannot trace.
"""

from typing import Any

import torch

from systolic.adapters.dynamo import _frames

AFTER = "systolic.compiler"


def _make_tables(variables: Any) -> dict[str, Any]:
    for model in _frames.modules(variables):
        embedder: Any = vars(model).get("rope_embedder")
        if type(embedder).__module__.endswith("z_image") and embedder.freqs_cis is None:
            with torch.inference_mode(False):
                tables = embedder.precompute_freqs_cis(embedder.axes_dims, embedder.axes_lens, theta=embedder.theta)
                embedder.freqs_cis = [table.to(next(model.parameters()).device) for table in tables]
    return {}


_frames.before_compiling(_make_tables)
