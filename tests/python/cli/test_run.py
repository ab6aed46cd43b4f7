import json
import subprocess
import sys
import textwrap

import psutil
import pytest
import torch

from cli.commands import spawn


@pytest.fixture
def run(tmp_path):
    def run_script(source, *options, arguments=(), **environment):
        script = tmp_path / "my script.py"
        script.write_text(textwrap.dedent(source))
        return spawn("run", *options, script, *arguments, SYSTOLIC_PLUGIN="host", **environment)

    return run_script


def test_a_script_gets_its_arguments_and_no_torch_xla(run):
    source = """
        import importlib.util, sys
        print(sys.argv[1:], importlib.util.find_spec("torch_xla"))
        sys.exit(7)
    """
    assert run(source, arguments=["--xla", "a b"])[:2] == (7, "['--xla', 'a b'] None\n")
    spawn("run", "missing.py").assert_refused("missing.py")


def test_ranks_share_the_cores_and_listen_on_loopback(run, tmp_path):
    source = """
        import json, os, pathlib, sys
        import psutil, torch, torch.distributed as dist
        dist.init_process_group("tpu_dist")
        x = torch.ones(2, device="tpu")
        dist.all_reduce(x)
        sockets = [*psutil.Process().net_connections(), *psutil.Process().parent().net_connections()]
        facts = [x.tolist(), torch.tpu.info()["threads"], sorted({each.laddr.ip for each in sockets}), sys.argv[2:]]
        pathlib.Path(sys.argv[1], os.environ["RANK"]).write_text(json.dumps(facts))
        dist.barrier()
    """
    words = ["${local_rank} $$ $HOME", "--chips"]
    result = run(source, "--chips", 2, arguments=[tmp_path, *words], SYSTOLIC_THREADS="")
    assert result.status == 0, result.err
    for rank in "01":
        total, threads, addresses, arguments = json.loads((tmp_path / rank).read_text())
        assert (total, arguments) == ([2, 2], words)
        assert int(threads) <= max(1, len(psutil.Process().cpu_affinity()) // 2)
        assert set(addresses) <= {"127.0.0.1", "::ffff:127.0.0.1"}


def test_a_rank_that_fails_ends_the_others(run, tmp_path):
    source = """
        import os, pathlib, sys, time
        note = pathlib.Path(sys.argv[1], "pid")
        if os.environ["RANK"] == "0":
            note.write_text(str(os.getpid()))
            time.sleep(600)
        while not (note.exists() and note.read_text()):
            time.sleep(0.01)
        sys.exit(5)
    """
    assert run(source, "--chips", 2, arguments=[tmp_path]).status == 5
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_a_rank_that_fails_does_not_wait_for_its_last_collective(run):
    source = """
        import time, torch, torch.distributed as dist
        dist.init_process_group("tpu_dist")
        dist.barrier()
        if dist.get_rank() == 0:
            dist.all_reduce(torch.ones(2, device="tpu"), async_op=True)
            raise KeyError("the last words")
        time.sleep(600)
    """
    result = run(source, "--chips", 2)
    assert result.status == 1
    assert "the last words" in result.err


def test_torchtpus_launch_variables():
    command = [sys.executable, "-m", "torch_tpu._internal.distributed.launchers.singlehost_wrapper"]
    done = subprocess.run(["env", "SYSTOLIC_CHIPS=8", *command], capture_output=True, text=True, check=True)
    topology, addresses, size = done.stdout.splitlines()
    assert (topology, size) == ('TORCH_TPU_TOPOLOGY="2,4,1"', "WORLD_SIZE=8")
    assert len(set(addresses.removeprefix("TORCH_TPU_SLICEBUILDER_ADDRESSES=").strip('"').split(","))) == 8


def test_xla_devices_and_errors(run):
    source = """
        import collections, os, pytest, torch, torch_xla
        import torch_xla.core.xla_model as xm
        print(len(torch_xla.devices()), os.environ["USE_TORCH_XLA"], torch_xla.runtime.world_size())
        print(torch.ones(1, device=xm.xla_device()) + torch.ones(1, device="xla") + torch.ones(1).to("xla:0"))
        assert torch.nn.Linear(1, 1).to("xla").weight.device == torch_xla.device() == torch.device("xla:0")
        batch = collections.UserDict(ids=[torch.ones(1)])  # as a tokenizer's is
        [moved] = torch_xla.distributed.parallel_loader.MpDeviceLoader([batch], "xla")
        assert type(moved) is type(batch) and moved["ids"][0].is_tpu and batch["ids"][0].is_cpu
        with pytest.raises(ImportError, match="torch.tpu.stats"):
            import torch_xla.debug.metrics
        with pytest.raises(ImportError, match="systolic.replicate"):
            from torch_xla.distributed import spmd
        with pytest.raises(AttributeError, match="torch.distributed.send"):
            xm.send
    """
    result = run(source, "--xla", SYSTOLIC_CHIPS="8")
    assert result[:2] == (0, "8 0 1\ntensor([3.], device='tpu:0')\n"), result.err


TRAINING = """
    import sys
    import torch, torch.distributed as dist
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.distributed.parallel_loader as pl
    import torch_xla.distributed.xla_backend
    import torch_xla.runtime as xr

    def collectives(rank, size):
        x = torch.arange(2.0 * size, device=torch_xla.device()).view(size, 2)
        assert torch.equal(xm.all_reduce(xm.REDUCE_MAX, x + rank, scale=2), (x + size - 1) * 2)
        assert torch.equal(xm.all_gather(x + rank, dim=1), torch.cat([x + other for other in range(size)], 1))
        assert torch.equal(xm.reduce_scatter(xm.REDUCE_SUM, x, 1 / size, 0, size), x[rank : rank + 1])
        assert torch.equal(xm.all_to_all(x, 0, 1, size), x[rank : rank + 1].repeat(1, size))
        leaf = x.clone().requires_grad_()
        (xm.all_reduce(xm.REDUCE_SUM, leaf, 0.5) * (rank + 1)).sum().backward()
        assert torch.equal(leaf.grad, torch.full_like(x, size * (size + 1) / 4))
        assert xm.mesh_reduce("ranks", rank, sorted) == list(range(size))
        assert xm.rendezvous("here", bytes([rank])) == [bytes([other]) for other in range(size)]

    def main(index, path):
        dist.init_process_group("xla", init_method="xla://")
        rank, size = xr.global_ordinal(), xr.world_size()
        collectives(rank, size)
        torch.manual_seed(0)
        data, model = torch.randn(16, 5), torch.nn.Linear(4, 1)
        model.weight.data += rank
        model.to(torch_xla.device())
        xm.broadcast_master_param(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        loader = torch.utils.data.DataLoader(data[rank::size], batch_size=4 // size)
        for batch in pl.MpDeviceLoader(loader, torch_xla.device()):
            with torch_xla.step():
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(batch[:, :4]), batch[:, 4:]).backward()
            xm.optimizer_step(optimizer)
            xm.mark_step()
        xm.master_print("trained on", size)
        xm.save(model.state_dict(), path)

    if __name__ == "__main__":
        torch_xla.launch(main, args=(sys.argv[1],))
"""


@pytest.mark.parametrize("chips", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_xla_training_loop(run, tmp_path, chips):
    result = run(TRAINING, "--xla", arguments=[tmp_path / "model.pt"], SYSTOLIC_CHIPS=str(chips))
    assert result[:2] == (0, f"trained on {chips}\n"), result.err
    data, model = torch.randn(16, 5), torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in data.split(4):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch[:, :4]), batch[:, 4:]).backward()
        optimizer.step()
    torch.testing.assert_close(torch.load(tmp_path / "model.pt"), model.state_dict())
