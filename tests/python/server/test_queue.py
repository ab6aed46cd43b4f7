"""The queue: its bound, clients that leave, failures and stopping. The tests release the steps one by one."""

import logging

import openai
import pytest

from server.serving import PROMPT, LocalReplica, answer, file_of, local_server, noise, wait_until
from systolic.pictures.painter import Painter
from systolic.server import limits


def enqueue(server, prompt, **fields):
    """Gives the connection of a request, once the server has taken it."""

    def jobs():
        health = server.jobs.health()
        return health["running"] + health["waiting"]

    before = jobs()
    connection = server.start("/v1/images/generations", {"prompt": prompt, "steps": 2} | fields)
    wait_until(lambda: jobs() > before)
    return connection


def test_a_full_queue_answers_429_and_the_rest_are_made_in_order(own_server, replica):
    replica.held = True
    connections = [enqueue(own_server, prompt) for prompt in "abc"]
    with pytest.raises(openai.RateLimitError) as refusal:
        own_server.generate()
    assert refusal.value.response.headers["Retry-After"]
    replica.release()
    assert [answer(each)[1]["data"][0]["settings"]["prompt"] for each in connections] == replica.prompts == list("abc")


def test_the_uploads_in_the_queue_are_bounded(own_server, replica, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_PIXELS", 32 * 32)
    replica.held = True
    edit = {"prompt": PROMPT, "image": file_of(noise()), "extra_body": {"steps": 4}}
    enqueue(own_server, "first").close()
    with own_server.client.images.edit(**edit, stream=True), pytest.raises(openai.RateLimitError):
        own_server.client.images.edit(**edit)


def test_a_request_is_told_its_place(own_server, replica):
    replica.held = True
    ahead = [enqueue(own_server, prompt) for prompt in "ab"]
    wait_until(lambda: replica.steps)
    events = own_server.generate(stream=True, progress=True)
    assert next(events).position == 2
    ahead[1].close()
    assert next(events).position == 1
    replica.release()
    assert [each.type.partition(".")[2] for each in events] == ["progress", "progress", "completed"]
    assert replica.prompts == ["a", PROMPT]
    ahead[0].close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_job_within_a_step(own_server, replica, stream):
    expected = own_server.generate().data[0].b64_json
    replica.held, replica.steps = True, 0
    connection = enqueue(own_server, "left", steps=100, stream=stream, lora="ink")
    replica.advance()
    wait_until(lambda: replica.steps == 2)
    connection.close()
    wait_until(lambda: replica.cancelled)
    replica.release()
    wait_until(lambda: not own_server.health()["running"])
    assert replica.steps == 2
    assert own_server.generate().data[0].b64_json == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("failure", "code"), [(MemoryError(), "out_of_memory"), (KeyError(1), "generation_failed")])
def test_a_failure_is_that_requests_alone(own_server, replica, stream, failure, code):
    expected = own_server.generate().data[0].b64_json
    replica.failure = failure
    with pytest.raises(openai.APIError) as error:
        list(own_server.generate(stream=stream, steps=3, lora="clay"))
    assert (error.value.type, error.value.code) == ("server_error", code)
    assert own_server.generate().data[0].b64_json == expected


def test_replicas_share_the_queue(options, replica):
    other = LocalReplica(Painter(options))
    other.painter.load()
    replica.held = other.held = True
    with local_server(options, [replica, other], capacity=1) as server:
        connections = {prompt: enqueue(server, prompt) for prompt in "abc"}
        wait_until(lambda: replica.steps and other.steps)
        other.release()
        assert answer(connections.pop("c"))[0] == 200
        replica.release()
        assert [answer(each)[0] for each in connections.values()] == [200, 200]
    assert (len(replica.prompts), len(other.prompts)) == (1, 2)


def test_stopping_finishes_the_current_picture_and_refuses_the_rest(own_server, replica):
    replica.held = True
    current, waiting = (enqueue(own_server, prompt) for prompt in "ab")
    wait_until(lambda: replica.steps)
    own_server.jobs.close()
    assert answer(waiting)[0] == own_server.ask("/health")[0] == 503
    assert own_server.ask("/v1/images/generations", {"prompt": "c"})[0] == 503
    replica.release()
    assert answer(current)[0] == 200


def test_a_prompt_stays_text_in_the_log(own_server, caplog):
    log = logging.getLogger("systolic.server.answers")
    log.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, log.name):
        own_server.generate("%s\r\n\x1b[2J\u202e")
    log.removeHandler(caplog.handler)
    assert r"'%s\r\n\x1b[2J\u202e'" in caplog.messages[-1]
    assert caplog.messages[-1].isprintable()
