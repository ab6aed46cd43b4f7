"""Ways to run the server on loopback, and to talk to it."""

import argparse
import asyncio
import base64
import contextlib
import http.client
import io
import json
import queue
import threading
import time

import numpy
import openai
import PIL.Image

from systolic.cli.arguments import model_options
from systolic.pictures.errors import Cancelled
from systolic.pictures.request import Request
from systolic.server import service
from systolic.server.app import create_app
from systolic.server.catalog import Catalog
from systolic.server.jobs import JobQueue

PATIENCE = 120  # seconds, after which a test that hangs fails
PROMPT = "a red fox"


def options_of(*arguments):
    parser = argparse.ArgumentParser()
    model_options.add_arguments(parser)
    return model_options.read(parser.parse_args(map(str, arguments)))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def picture(item):
    return PIL.Image.open(io.BytesIO(base64.b64decode(item.b64_json)))


def pixels(item):
    return numpy.asarray(picture(item), dtype=int)


def file_of(image, kind="png"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def noise(mode="RGB", size=(32, 32)):
    return PIL.Image.frombytes(mode, size, numpy.random.default_rng(0).bytes(size[0] * size[1] * len(mode)))


class LocalReplica:
    """A replica on a thread of the test's process. While it is `held`, each step waits for `advance`."""

    alive = True

    def __init__(self, painter):
        self.painter, self.steps, self.prompts = painter, 0, []
        self.held, self.failure = False, None
        self._permits = queue.Queue()

    def advance(self):
        self._permits.put(None)

    def release(self):
        self.held = False
        self.advance()

    def set_cancelled(self, cancelled):
        self.cancelled = cancelled

    def paint(self, request, on_step):
        def step(each):
            self.steps += 1
            if self.held:
                self._permits.get(timeout=PATIENCE)
            if self.cancelled:
                raise Cancelled
            if on_step:
                on_step(each)
            if self.failure and each.number == 2:
                failure, self.failure = self.failure, None
                raise failure

        self.prompts.append(request.prompt)
        return self.painter.paint(request, step)


class Server:
    """A client's side of a server at `url`."""

    def __init__(self, url):
        self.url, self.authority = url, url.removeprefix("http://")
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=PATIENCE)

    def generate(self, prompt=PROMPT, **fields):
        """The API's own fields and ours may be mixed."""
        stream = fields.pop("stream", False)
        return self.client.images.generate(prompt=prompt, stream=stream, extra_body={"seed": 1, "steps": 2} | fields)

    def start(self, path, body=None, **headers):
        """Sends a request, and gives its connection. A body that is a dict goes as JSON."""
        connection = http.client.HTTPConnection(self.authority, timeout=PATIENCE)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def ask(self, path, body=None, **headers):
        return answer(self.start(path, body, **headers))

    def health(self):
        return self.ask("/health")[1]


def answer(connection):
    """The status and the JSON."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)


@contextlib.contextmanager
def local_server(options, replicas, capacity=2, names=(), key=None):
    jobs = JobQueue(replicas, capacity)
    app = create_app(Catalog(options, Request()), jobs, names, key)
    with service.bound_socket("127.0.0.1", 0, key) as listener:
        listener.listen()
        thread = threading.Thread(target=asyncio.run, args=[service.Service(app, jobs).serve_jobs(listener)])
        thread.start()
        server = Server(service.url(listener))
        server.jobs = jobs
        try:
            yield server
        finally:
            server.client.close()
            for replica in replicas:
                replica.release()
            jobs.close()
            thread.join()
