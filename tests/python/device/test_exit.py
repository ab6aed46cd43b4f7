"""Daemon threads at exit: those that the program waits for finish, and the others are no obstacle."""

import pytest

from device.test_process import run


def test_threads_that_the_program_waits_for_finish():
    script = """
        import atexit, logging.handlers, queue, sys, threading, weakref

        def waiter(name):
            asked, done = threading.Event(), []

            def work():
                asked.wait()
                x = torch.ones(3, device="tpu", requires_grad=True)
                (x * 2).sum().backward()
                done.append(x.grad.sum().item())

            thread = threading.Thread(target=work, daemon=True)
            thread.start()

            def wait():
                asked.set()
                thread.join()
                print(name, done, file=sys.stderr)

            return wait

        records = queue.Queue()
        listener = logging.handlers.QueueListener(records, logging.StreamHandler())
        listener.start()
        atexit.register(listener.stop)
        atexit.register(lambda: records.put(logging.makeLogRecord({"msg": "logged %d", "args": (kept,)})))
        atexit.register(waiter("before"))
        weakref.finalize(records, waiter("finalize"))

        import torch

        kept = torch.full((), 6, device="tpu")
        atexit.register(waiter("after"))
        joining = waiter("joined")
        threading.Thread(target=lambda: (threading.main_thread().join(), joining())).start()
    """
    said = run(script).splitlines()
    assert {"before [6.0]", "finalize [6.0]", "after [6.0]", "joined [6.0]", "logged 6"} <= set(said)


def test_threads_that_will_not_end_do_not_abort_the_process():
    script = """
        import contextlib, sys, threading, time, torch
        torch.set_num_threads(1)
        busy = threading.Barrier(3)

        def serve(work):
            x = torch.eye(200, device="tpu")
            busy.wait()
            while True:
                with contextlib.suppress(BaseException):
                    work(x)

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)  # offers the threads the GIL after the interpreter has begun to end

        sys.modules["slow"] = Slow()
        for work in (lambda x: (x @ x).cpu(), lambda x: torch.eye(200) @ torch.eye(200)):
            threading.Thread(target=serve, args=(work,), daemon=True).start()
        busy.wait()
    """
    assert "terminate" not in run(script)


@pytest.mark.slow
def test_clearing_the_handlers_dismisses_no_thread():
    script = """
        import atexit, concurrent.futures, torch
        atexit._clear()
        assert concurrent.futures.ThreadPoolExecutor().submit(lambda: torch.ones(2, device="tpu").sum()).result() == 2
    """
    run(script)


@pytest.mark.slow
def test_exit_while_a_daemon_thread_compiles_on_xla():
    script = """
        import os, sys, threading, time, torch
        from systolic import _C

        def serve():
            torch.tpu.eager_mode = torch.tpu.EagerMode.DEFER_AND_FUSE
            torch.tpu.set_per_process_memory_fraction(0.5)  # under which each thread compiles for itself
            for side in range(9, 10**6):
                x = torch.ones(side, side, device="tpu")
                for turn in range(20):
                    x = x.sort(turn % 2)[0].cumsum(0).erfinv().lgamma()
                x.cpu()

        class Check:
            def __del__(self, compiling=_C.is_compiling, leave=os._exit):
                if compiling():
                    leave(1)

        sys.modules["check"] = Check()
        threading.Thread(target=serve, daemon=True).start()
        while not _C.is_compiling():
            time.sleep(0.001)
    """
    run(script, SYSTOLIC_PLUGIN="xla-cpu", SYSTOLIC_CACHE="off")
