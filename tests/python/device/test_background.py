"""XLA's plugins compile on threads of the runtime's, while Python goes on. tests/c has the failures."""

import pytest
import torch

from device.test_interrupts import CTRL_C
from device.test_process import run
from ops.compare import agree, counting, noise

ON_XLA = {"SYSTOLIC_PLUGIN": "xla-cpu", "SYSTOLIC_CACHE": "off", "XLA_FLAGS": None}
# XLA needs a second or more to compile this as one program.
SLOW = """
    def slow(x):
        for turn in range(12):
            x = (x.sort(turn % 2)[0].cumsum(0).tanh() * 0.9).erfinv().lgamma().sin()
        return x

    def threads():
        return {open(f"/proc/self/task/{task}/comm").read().strip() for task in os.listdir("/proc/self/task")}

    x = torch.ones(9, 9).to("tpu")
"""

on_xla = pytest.mark.skipif(torch.tpu.info()["plugin"] == "host", reason="the host plugin compiles at once")


@on_xla
def test_writes_uploads_and_mistakes_keep_their_order_behind_new_programs():
    def mix(x):
        before = x.sin()
        x.mul_(3)
        middle = x + before
        x.copy_(torch.full(x.shape, 2.0))
        x[1].add_(middle[0])
        return before, middle, x, x[x > 2]

    agree(mix, noise(13, 29))
    x = noise(17, 23).to("tpu").cos()
    picked = x[torch.tensor([17]).to("tpu")].exp()
    with pytest.raises(IndexError):
        picked.cpu()
    torch.tpu.synchronize()


@on_xla
def test_a_fused_run_spans_a_block_and_equal_blocks_share_its_program():
    def model(x, weights):
        for first, second in weights:
            q = x @ first
            x = x + torch.nn.functional.scaled_dot_product_attention(q, q, q) @ second
        return x

    x, weights = noise(1, 1, 5, 8), [(torch.randn(8, 8) / 4, torch.randn(8, 8) / 4) for _ in range(6)]
    moved = x.to("tpu"), [(first.to("tpu"), second.to("tpu")) for first, second in weights]
    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE), counting() as grown:
        got = model(*moved).cpu()
    torch.testing.assert_close(got, model(x, weights), rtol=1e-4, atol=1e-4)
    assert grown["launches"] == 6 and grown["programs"] == 3  # the first run, the middle ones and the last


@pytest.mark.slow
def test_ctrl_c_returns_during_a_compile_and_loses_nothing():
    script = """
    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        y = slow(x)
        assert interrupted(y.cpu) and "systolic-xla" in threads()
    assert y.cpu().isfinite().all()

    def interrupt_the_compile(compiles):
        while torch.tpu.stats()["compiles"] == compiles:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    compiled, compiles = torch.compile(slow, backend="tpu", fullgraph=True), torch.tpu.stats()["compiles"]
    threading.Thread(target=interrupt_the_compile, args=(compiles,)).start()
    try:
        compiled(x)
    except KeyboardInterrupt:
        assert "systolic-xla" in threads()
    else:
        raise AssertionError("the compile was not interrupted")
    torch.testing.assert_close(compiled(x).cpu(), y.cpu())
    assert torch.tpu.stats()["compiles"] == compiles + 1 and torch.tpu.stats()["uncaptured_calls"] == 0
    """
    run(CTRL_C + SLOW + script, **ON_XLA)


@pytest.mark.slow
def test_a_fork_and_an_exit_during_a_compile_end_cleanly():
    script = """
    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        y = slow(x)
    y = y + 1  # which ends the run
    time.sleep(0.05)
    if not (child := os.fork()):
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0 and "systolic-xla" in threads()
    """
    run(CTRL_C + SLOW + script, **ON_XLA)
