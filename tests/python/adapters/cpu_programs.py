"""Programs that never name the device. As a script, this runs each in a process of its own and prints how it ended."""

import json
import multiprocessing
import os
import tempfile
import traceback

# Before PyTorch, so that the name is taken before its adapter exists.
from safetensors import safe_open as opened_early

# isort: split
import torch
import torch.distributed as dist
from torch import nn

from adapters.unadapted import without


def step(model):
    model(torch.ones(2, 4)).sum().backward()
    assert {weight.grad.device.type for weight in model.parameters()} == {"cpu"}


def slope(device="cpu"):
    x = torch.ones(2, device=device, requires_grad=True)
    (3 * x).sum().backward()
    return x.grad.tolist()


def in_a_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(120)


def join(backend=None):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def backward_in_a_child():
    assert slope() == in_a_child(slope) == in_a_child(slope, "tpu") == [3, 3]


def training():
    model = nn.DataParallel(nn.Sequential(nn.Linear(4, 4), nn.Dropout()))
    for batch in torch.utils.data.DataLoader(torch.ones(2, 4), 2, num_workers=1, pin_memory=True):
        with torch.random.fork_rng(), torch.autocast("cpu"), torch.profiler.profile():
            torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False).sum().backward()
    torch.optim.AdamW(model.parameters()).step()
    step(torch.compile(model, backend="eager"))
    assert in_a_child(slope) == [3, 3]


def group_with_no_backend():
    join()
    step(nn.parallel.DistributedDataParallel(nn.Linear(4, 4)))
    step(dist.fsdp.fully_shard(nn.Linear(4, 4)))
    dist.barrier()
    dist.destroy_process_group()


def group_of_gloo():
    join("gloo")
    step(dist.fsdp.fully_shard(nn.Linear(4, 4)))


def flex_attention():
    from torch.nn.attention import flex_attention as flex

    q = torch.randn(1, 1, 16, 16)
    mask = flex.create_block_mask(lambda batch, head, row, column: row >= column, None, None, 16, 16)
    assert mask.kv_indices.is_cpu and flex.create_mask(mask.mask_mod, None, None, 2, 2).is_cpu
    want = nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    torch.testing.assert_close(flex.flex_attention(q, q, q, block_mask=mask), want)


def saved_lora():
    import peft

    base, x = nn.Sequential(nn.Linear(4, 4)), torch.ones(4)
    fresh = nn.Sequential(nn.Linear(4, 4))
    fresh.load_state_dict(base.state_dict())
    tuned = peft.get_peft_model(base, peft.LoraConfig(target_modules=["0"], init_lora_weights=False))
    with tempfile.TemporaryDirectory() as folder:
        tuned.save_pretrained(folder)
        assert torch.equal(peft.PeftModel.from_pretrained(fresh, folder)(x), tuned(x))


def backward_without_its_adapter():
    with without("torch_backward"):
        slope()
        in_a_child(slope)


def engine_called_directly_after_a_pass_on_the_cpu():
    slope()
    x = torch.ones(2, device="tpu", requires_grad=True)
    gradient = torch.autograd.Variable._execution_engine.run_backward(
        (3 * x,), (torch.ones_like(x),), False, False, (x,), False, accumulate_grad=False
    )
    assert gradient[0].tolist() == [3, 3]


def name_imported_before_pytorch():
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory() as folder:
        save_file({"x": torch.ones(2)}, f"{folder}/file")
        assert opened_early(f"{folder}/file", "pt", "tpu").get_tensor("x").device.type == "tpu"


ON_THE_CPU = [backward_in_a_child, training, group_with_no_backend, group_of_gloo, flex_attention, saved_lora]
OTHERS = [backward_without_its_adapter, engine_called_directly_after_a_pass_on_the_cpu, name_imported_before_pytorch]

if __name__ == "__main__":
    import torch._dynamo
    import torch.distributed.fsdp

    for program in ON_THE_CPU + OTHERS:
        if os.fork() == 0:
            error = ""
            try:
                program()
            except Exception:
                error = traceback.format_exc()
            print(json.dumps([program.__name__, error, torch.tpu.is_initialized()]), flush=True)
            os._exit(0)
        os.wait()
