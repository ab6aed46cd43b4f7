"""Transformers' routed models, which count and multiply otherwise on a device than on the CPU."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ops.compare import counting

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "num_experts_per_tok": 2, "initializer_range": 0.2}
EXPERTS = {"mixtral": {"num_local_experts": 5}, "qwen3_moe": {"num_experts": 5, "moe_intermediate_size": 8}}


def twins(kind, dtype=torch.float32):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES, **EXPERTS[kind]), dtype=dtype)
    return model, copy.deepcopy(model).to("tpu")


@torch.no_grad()
@pytest.mark.parametrize(("kind", "dtype"), [("mixtral", torch.float32), ("qwen3_moe", torch.bfloat16)])
def test_one_compiled_program_serves_every_routing(kind, dtype):
    reference, model = twins(kind, dtype)
    compiled = torch.compile(model.eval(), backend="tpu", fullgraph=True, dynamic=False)
    for turn, ids in enumerate(torch.randint(50, (3, 2, 7))):
        with counting() as grown:
            got = compiled(ids.to("tpu"), use_cache=False).logits.cpu()
        want = reference.eval()(ids).logits
        assert (got - want).norm() < 16 * torch.finfo(dtype).eps * want.norm()
        assert not turn or (grown["programs"], grown["launches"]) == (0, 1)


def test_gradients_with_the_balancing_loss():
    ids, models = torch.randint(50, (2, 7)), twins("mixtral")
    for model in models:
        model(ids.to(model.device), labels=ids.to(model.device), output_router_logits=True).loss.backward()
    torch.testing.assert_close(*([weight.grad.cpu() for weight in model.parameters()] for model in models))
