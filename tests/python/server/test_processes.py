"""`systolic serve` as a process, with its replicas."""

import contextlib
import os
import signal
import subprocess
import sys

import openai
import psutil
import pytest

from server.serving import PATIENCE, PROMPT, Server, picture, wait_until
from systolic.pictures.request import Request

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def serving(*arguments, **environment):
    command = [sys.executable, "-m", "systolic", "serve", *map(str, arguments), "--port=0"]
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | environment, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        try:
            yield Server(process.stdout.readline().split()[-1]), process
        finally:
            process.kill()


def test_running_out_of_memory_and_a_killed_replica_fail_one_request_each(arguments, painter):
    [expected] = painter.paint(Request(prompt=PROMPT, seeds=(1,), steps=2, loras={})).pictures
    with serving(*arguments, SYSTOLIC_PLUGIN="host", SYSTOLIC_CHIP="v5e", SYSTOLIC_CHIP_MEMORY="32M") as (
        server,
        process,
    ):
        with pytest.raises(openai.InternalServerError) as failure:
            server.generate(size="512x512", n=8)
        assert failure.value.code == "out_of_memory"
        assert picture(server.generate().data[0]).tobytes() == expected.image.tobytes()

        events = server.generate(stream=True, progress=True, steps=900)
        assert picture(next(events)).format == "JPEG"
        behind = server.generate(stream=True)
        psutil.Process(process.pid).children()[0].kill()
        with pytest.raises(openai.APIError, match="process ended"):
            list(events)
        assert picture(next(behind)).tobytes() == expected.image.tobytes()

        [replica] = psutil.Process(process.pid).children()
        process.kill()
        wait_until(lambda: not replica.is_running() or replica.status() == psutil.STATUS_ZOMBIE)


def test_two_replicas_finish_their_pictures_at_a_sigterm(arguments, capfd):
    with serving(*arguments, "--chips=2") as (server, process):
        replicas = psutil.Process(process.pid).children()
        with contextlib.closing(server.start("/v1/images/generations", {"prompt": PROMPT, "steps": 900})):
            wait_until(lambda: server.health()["running"])
        wait_until(lambda: server.health() == {"status": "ok", "replicas": 2, "running": 0, "waiting": 0})
        assert "the client left" in capfd.readouterr().err

        running = [server.generate(stream=True, steps=200) for _ in replicas]
        waiting = server.generate(stream=True)
        os.killpg(process.pid, signal.SIGTERM)  # A service manager signals the replicas too.
        with pytest.raises(openai.APIError, match="stopping"):
            list(waiting)
        [first], [second] = running
        assert first.b64_json == second.b64_json
        assert process.wait(PATIENCE) == 0
        assert not any(each.is_running() for each in replicas)
