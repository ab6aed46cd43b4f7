"""Quantised layers over two ranks."""

import functools
import gc
import tempfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import systolic
from chips.world import on_ranks
from quantization.test_op import distance
from systolic.quantization import sharding


def network(width):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(256, width), nn.GELU(), nn.Linear(width, 256)).to("tpu")


def check(model, width, backward=False):
    x = torch.randn(6, 256, device="tpu", requires_grad=backward)
    with torch.set_grad_enabled(backward):
        pairs = [(model(x).float(), network(width)(x))]
    if backward:
        pairs.append([torch.autograd.grad(y.square().sum(), x)[0] for y in pairs[0]])
    assert all((got - want).norm() < 0.03 * want.norm() for got, want in pairs)


@pytest.mark.slow
@on_ranks(2)
def test_tensor_parallel_before_or_after(rank, size):
    """Of 768 columns, a group of 256 lies across the two shards."""

    def shard(model):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        return parallelize_module(model, DeviceMesh("tpu", list(range(size))), plan)

    for width in (512, 768):
        for model in (shard(systolic.quantize(network(width))), systolic.quantize(shard(network(width)))):
            assert (model[2].weight.dtype, model[2].weight.to_local().shape) == (torch.int8, (256, width // 2))
            check(model, width, backward=True)
    check(torch.compile(model, backend="tpu", fullgraph=True), width)
    whole = systolic.quantize(network(width))
    whole.load_state_dict({k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in model.state_dict().items()})
    check(whole, width)


@on_ranks(2)
def test_fully_sharded(rank, size):
    mesh = DeviceMesh("tpu", list(range(size)))
    for policy in (MixedPrecisionPolicy(), MixedPrecisionPolicy(torch.bfloat16)):
        model = systolic.quantize(network(512))
        for module in (model[0], model):
            fully_shard(module, mesh=mesh, mp_policy=policy)
        assert (model[0].weight.dtype, model[0].weight.to_local().shape) == (torch.int8, (256, 256))
        check(model, 512)
    with pytest.raises(ValueError, match="before fully_shard"):
        systolic.quantize(fully_shard(network(512), mesh=mesh))


def flux2(layers=1):
    """It has packed layers, of which each rank takes a part of every block."""
    import diffusers

    torch.manual_seed(0)
    sizes = {"attention_head_dim": 64, "num_attention_heads": 8, "axes_dims_rope": (16,) * 4}
    return diffusers.Flux2Transformer2DModel(
        in_channels=16, joint_attention_dim=32, num_layers=layers, num_single_layers=layers, **sizes
    )


def flux2_inputs():
    return [torch.rand(shape).to("tpu") for shape in [(1, 8, 16), (1, 4, 32), (1,), (8, 4), (4, 4), (1,)]]


@pytest.mark.slow
@on_ranks(2)
def test_shards_are_quantised_as_they_are_loaded(rank, size):
    import diffusers
    import transformers

    from pictures.test_int8 import mistral
    from systolic.pictures.loading import parts

    def local_state(model):
        return {name: sharding.local(each).cpu() for name, each in model.state_dict().items()}

    mesh = DeviceMesh("tpu", list(range(size)))
    denoiser = {"parallel_config": diffusers.TensorParallelConfig(mesh=mesh)}
    encoder = {"distributed_config": transformers.DistributedConfig(tp_plan="auto"), "device_mesh": mesh}
    cases = [(flux2(2), denoiser, flux2_inputs()), (mistral(), encoder, [torch.arange(8, device="tpu")[None]])]
    for whole, options, inputs in cases:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            whole.save_pretrained(folder)  # Transformers writes only on the first rank.
            folders = [folder]
            torch.distributed.broadcast_object_list(folders)
            load = functools.partial(parts.load_model, Path(folders[0]), "part", type(whole), torch.float32, "tpu")
            before = torch.tpu.memory_allocated()
            want = load(**options)
            in_floats = torch.tpu.memory_allocated() - before
            systolic.quantize(want)
            torch.tpu.synchronize()
            before = torch.tpu.memory_allocated()
            torch.tpu.reset_peak_memory_stats()
            got = load(quantize=True, **options)
            assert torch.tpu.max_memory_allocated() - before < in_floats
            assert any(isinstance(each, DTensor) and each.dtype == torch.int8 for each in got.parameters())
            ours, theirs = local_state(got), local_state(want)
            assert ours.keys() == theirs.keys()
            for name, each in ours.items():  # An unsharded weight is rotated on the CPU, which may round a tie apart.
                torch.testing.assert_close(
                    each, theirs[name], **{"atol": 1, "rtol": 0} if each.dtype == torch.int8 else {}
                )
            assert distance(got(*inputs)[0], want(*inputs)[0].cpu()) < 0.01
            torch.distributed.barrier()
        del got, want
        gc.collect()


@pytest.mark.slow
@on_ranks(2)
def test_the_tensor_parallelism_of_diffusers_and_transformers(rank, size):
    import diffusers
    import transformers

    def shard(model):
        model.enable_parallelism(config=diffusers.TensorParallelConfig(mesh=mesh))
        return model

    mesh = DeviceMesh("tpu", list(range(size)))
    floats, inputs = flux2().to("tpu"), flux2_inputs()
    with torch.no_grad():
        want = floats(*inputs)[0]
        for model in (shard(systolic.quantize(flux2().to("tpu"))), systolic.quantize(shard(floats))):
            assert model.single_transformer_blocks[0].attn.to_out.weight.dtype == torch.int8
            assert (model(*inputs)[0] - want).norm() < 0.03 * want.norm()

    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 1}
    whole, ids = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=32, **sizes)), torch.arange(8)[None]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        whole.config.save_pretrained(folder)
        safetensors.torch.save_file(whole.state_dict(), f"{folder}/model.safetensors")
        plan = transformers.DistributedConfig(tp_plan="auto")
        model = systolic.quantize(type(whole).from_pretrained(folder, distributed_config=plan, device_mesh=mesh))
        assert model.layers[0].mlp.down_proj.weight.to_local().dtype == torch.int8
        want = whole(ids)[0]
        assert (model(ids.to("tpu"))[0].cpu() - want).norm() < 0.03 * want.norm()
