"""Transformers' routed models, which count and multiply otherwise on a device than on the CPU."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import systolic
from ops.compare import counting, thinned

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "num_experts_per_tok": 2, "initializer_range": 0.2}
EXPERTS = {"mixtral": {"num_local_experts": 5}, "qwen3_moe": {"num_experts": 5, "moe_intermediate_size": 8}}


def twins(kind, dtype=torch.float32):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES, **EXPERTS[kind]), dtype=dtype)
    return model, copy.deepcopy(model).to("tpu")


@torch.no_grad()
@pytest.mark.parametrize("case", thinned([("qwen3_moe", torch.bfloat16), ("mixtral", torch.float32)], 2))
def test_one_compiled_program_serves_every_routing(case):
    kind, dtype = case
    reference, model = twins(kind, dtype)
    compiled = torch.compile(model.eval(), backend="tpu", fullgraph=True, dynamic=False)
    for turn, ids in enumerate(torch.randint(50, (3, 2, 7))):
        with counting() as grown:
            got = compiled(ids.to("tpu"), use_cache=False).logits.cpu()
        want = reference.eval()(ids).logits
        assert (got - want).norm() < 16 * torch.finfo(dtype).eps * want.norm()
        assert not turn or (grown["programs"], grown["launches"]) == (0, 1)


@pytest.mark.slow
def test_gradients_with_the_balancing_loss():
    ids, models = torch.randint(50, (2, 7)), twins("mixtral")
    for model in models:
        model(ids.to(model.device), labels=ids.to(model.device), output_router_logits=True).loss.backward()
    torch.testing.assert_close(*([weight.grad.cpu() for weight in model.parameters()] for model in models))


@pytest.mark.slow
@torch.no_grad()
def test_an_engine_from_an_export_made_on_the_cpu():
    block = twins("mixtral")[0].model.layers[0].mlp.eval()
    engine = systolic.compile(torch.export.export(block, (torch.randn(2, 7, 16),)))
    x = torch.randn(2, 7, 16)
    torch.testing.assert_close(engine(x.to("tpu")).cpu(), block(x))
