"""`python stand_in.py BEHAVIOUR` runs attention on the awkward plugin, which poses as a TPU or a GPU.

The plugin has the host plugin inside, which refuses every custom call. So unless it is to refuse, each custom call
becomes a call of a function that JAX writes. The script prints how many attentions got the kernel and how many did not.
"""

import ctypes
import json
import os
import re
import sys

import jax
import jax.numpy as jnp
import torch

from chip_kernels.problems import Problem, counting

CALL = re.compile(r'"stablehlo.custom_call"(\(.*?\)) \{(.*)\} : \((.*)\) -> \((.*)\)$', re.MULTILINE)
DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32", "i8": "int8", "i32": "int32", "ui8": "uint8"}


def arrays(types):
    parts = [each.split("x") for each in re.findall(r"tensor<(.*?)>", types)]
    return [jax.ShapeDtypeStruct(tuple(map(int, sizes)), DTYPES[dtype]) for *sizes, dtype in parts]


def cudnn(config, *operands):
    """What cuDNN documents, and like cuDNN with no care for a query that sees no key."""
    backward = "bmm1_grad_gemm1_dot_dimension_numbers" in config
    q, k, v, *rest = (x.astype(jnp.float32) for x in operands)
    bias = sum(rest[2:-1] if backward else rest)

    def attend(q, k, v):
        k, v = (jnp.repeat(x, q.shape[2] // k.shape[2], 2) for x in (k, v))
        scores = jnp.einsum("blhd,bshd->bhls", q, k) * config["fmha_scale"] + bias
        if config["mask_type"] == "CAUSAL":
            scores = jnp.where(jnp.tri(*scores.shape[2:], dtype=bool), scores, -jnp.inf)
        return scores, v

    if not backward:
        scores, values = attend(q, k, v)
        return jnp.einsum("bhls,bshd->bhld", jax.nn.softmax(scores), values), jax.nn.logsumexp(scores, -1), jnp.zeros(0)
    logsumexp, dy, y = rest[0], rest[1], rest[-1]
    (scores, values), pull_back = jax.vjp(attend, q, k, v)
    weights = jnp.exp(scores - logsumexp[..., None])
    to_weights = jnp.einsum("blhd,bshd->bhls", dy, values) - jnp.einsum("blhd,blhd->bhl", dy, y)[..., None]
    gradients = pull_back((weights * to_weights, jnp.einsum("bhls,blhd->bshd", weights, dy)))
    return *(x.swapaxes(1, 2) for x in gradients), jnp.zeros(0)


def answer(behaviour, attributes, results, *operands):
    if behaviour == "gives zeros":
        return [jnp.zeros_like(result) for result in results]
    text = re.search(r'backend_config = "(.*?)"', attributes)[1].replace("\\22", '"')
    config = json.loads(text)["cudnn_fmha_backend_config"]
    if behaviour == "ignores the mask":
        config["mask_type"] = "NO_MASK"
    return [x.astype(like.dtype) for x, like in zip(cudnn(config, *operands), results, strict=True)]


def rewrite(behaviour, text):
    functions = []

    def replace(call):
        arguments, attributes, operands, results = call.groups()
        if behaviour == "refuses" or (behaviour == "refuses the real size" and "x130x" in operands):
            return call[0]
        function = jax.jit(lambda *xs: answer(behaviour, attributes, arrays(results), *xs), keep_unused=True)
        module = function.lower(*arrays(operands)).compiler_ir()
        body = "\n".join(op.get_asm(print_generic_op_form=True) for op in module.body.operations)
        prefix = f"call{len(functions)}_"
        functions.append(re.sub(r'(sym_name = "|callee = @)', rf"\1{prefix}", body))
        return f'"func.call"{arguments} {{callee = @{prefix}main}} : ({operands}) -> ({results})'

    opening, rest = CALL.sub(replace, text).split("\n", 1)
    return "\n".join([opening, *functions, rest])


def main(behaviour):
    texts = []

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    def hook(text, length):
        texts.append(ctypes.create_string_buffer(rewrite(behaviour, ctypes.string_at(text, length).decode()).encode()))
        return ctypes.addressof(texts[-1])

    plugin = ctypes.CDLL(os.environ["SYSTOLIC_PLUGIN"])
    ctypes.c_void_p.in_dll(plugin, "awkward_rewrite").value = ctypes.cast(hook, ctypes.c_void_p).value
    with counting() as counts:
        Problem(keys=78, key_heads=2, causal=True, mask="padding").check()
        Problem(keys=78, causal=True, mask="nothing seen", dtype=torch.float16).check()
    print(*counts)


if __name__ == "__main__":
    main(sys.argv[1])
