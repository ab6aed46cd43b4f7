"""Limits, bad input, and the guards. A refused request never reaches a replica."""

import json
import shutil
import socket

import openai
import PIL.Image
import pytest

from server.serving import PROMPT, LocalReplica, answer, file_of, local_server, noise, options_of
from systolic.cli import main
from systolic.pictures.errors import RequestError
from systolic.pictures.request import Request
from systolic.server import limits
from systolic.server.catalog import Catalog

GENERATIONS, EDITS = "/v1/images/generations", "/v1/images/edits"


@pytest.fixture(scope="module")
def server(options, painter):
    replica = LocalReplica(painter)
    with local_server(options, [replica], names={"pictures.example"}) as server:
        yield server
    assert replica.prompts == []


def assert_error(reply, status, param=None):
    assert reply[0] == status
    assert reply[1]["error"].keys() == {"message", "type", "param", "code"}
    assert reply[1]["error"]["param"] == param


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("prompt", [None, 5, "a" * (limits.PROMPT_CHARACTERS + 1)]),
        ("negative_prompt", [["a"], "a" * (limits.PROMPT_CHARACTERS + 1)]),
        ("size", ["big", "0x32", "33x32", f"{limits.SIDE + 8}x32", [32, 32]]),
        ("steps", [0, limits.STEPS + 1, 2.5, True, "2"]),
        ("n", [0, limits.PICTURES + 1, 10**30]),
        ("seed", [-1, 2**32]),
        ("guidance", [-1, float("nan"), float("inf")]),
        ("lora", ["oil", "ink:much", "ink:nan", "ink:1e9", ["ink", "ink:2"], {"name": "ink"}]),
        ("scheduler", ["none"]),
        ("response_format", ["url"]),
        ("output_format", ["gif"]),
        ("partial_images", [limits.PARTIAL_IMAGES + 1]),
        ("stpes", [2]),
    ],
)
def test_a_bad_field_is_named(server, field, values):
    for value in values:
        assert_error(server.ask(GENERATIONS, {"prompt": PROMPT, field: value}), 400, field)


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b"\xff", b'{"prompt": "\\ud800"}', b"[" * 10_000])
def test_a_body_that_is_no_json_object(server, body):
    assert_error(server.ask(GENERATIONS, body), 400)


def test_a_broken_form(server):
    assert_error(server.ask(EDITS, b"nothing", **{"Content-Type": "multipart/form-data; boundary=b"}), 400)


def test_routes_that_are_not_there(server):
    assert_error(server.ask("/docs"), 404)
    assert_error(server.ask(GENERATIONS), 405)


def test_a_large_body_is_refused_by_its_stated_length_or_else_as_it_comes(server):
    assert_error(server.ask(EDITS, b"", **{"Content-Length": str(limits.UPLOAD_BYTES + 1)}), 413)
    assert_error(answer(server.start(GENERATIONS, iter([b" " * limits.JSON_BYTES, b"{}"]))), 413)


def test_bad_uploads(server, monkeypatch):
    def refused(param, **files):
        with pytest.raises(openai.BadRequestError) as refusal:
            server.client.images.edit(prompt=PROMPT, **files)
        assert refusal.value.param == param

    good = file_of(noise())
    for bad in (b"text", good[: len(good) // 2], file_of(noise(), "tiff"), [good] * (limits.UPLOADS + 1)):
        refused("image", image=bad)
    refused("image")
    refused("size", image=file_of(PIL.Image.new("1", (limits.SIDE + 8, 8))))
    refused("mask", image=good, mask=b"text")
    monkeypatch.setattr(limits, "UPLOAD_PIXELS", 2 * 32 * 32)
    refused("image", image=file_of(PIL.Image.new("1", (64, 64))))
    refused("mask", image=[good, good], mask=good)


def test_no_path_or_url_is_opened(server, folder, tmp_path):
    noise().save(tmp_path / "a.png")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        for named in (url, f"{tmp_path}/a.png", f"file://{tmp_path}/a.png"):
            assert_error(server.ask(EDITS, {"prompt": PROMPT, "images": [{"image_url": named}]}), 400, "image")
            assert_error(server.ask(GENERATIONS, {"prompt": PROMPT, "control_image": named}), 400, "control_image")
        for named in (url, f"{folder}/ink.safetensors"):
            assert_error(server.ask(GENERATIONS, {"prompt": PROMPT, "lora": named}), 400, "lora")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("path", ["/", "/health", "/v1/models"])
def test_foreign_hosts_and_origins(server, path):
    for host in ("other.example", "localhost.other.example", "other.example@localhost", "192.0.2.1:8000", ""):
        assert_error(server.ask(path, Host=host), 403)
    for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"{server.url}.other.example"):
        assert_error(server.ask(path, Origin=origin), 403)


@pytest.mark.parametrize("host", ["localhost:9000", "LOCALHOST", "[::1]:8000", "127.0.0.1", "pictures.example:443"])
def test_the_servers_own_names(server, host):
    assert server.ask("/v1/models", Host=host, Origin=f"https://{host}")[0] == 200


def test_the_api_needs_the_key_and_the_health_check_does_not(options, replica):
    with local_server(options, [replica], key="secret") as server:
        with pytest.raises(openai.AuthenticationError) as refusal:
            server.generate()
        assert refusal.value.code == "invalid_api_key"
        for header in ("", "secret", "Bearer secre", "Bearer sécret"):
            assert_error(server.ask("/v1/models", Authorization=header), 401)
        assert server.client.with_options(api_key="secret").models.retrieve("sd").id == "sd"
        assert server.health()["status"] == "ok"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "pictures.example"])
def test_another_host_than_loopback_needs_a_key(folder, capsys, monkeypatch, host):
    monkeypatch.setenv("SYSTOLIC_API_KEY", " ")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("the address was about to be bound"))
    assert main(["serve", str(folder / "sd"), "--host", host]) == 1
    assert "SYSTOLIC_API_KEY" in capsys.readouterr().err


def test_a_port_in_use_is_reported_before_the_model_is_read(server, capsys):
    assert main(["serve", "./no-such-model", "--port", server.url.rpartition(":")[2]]) == 1
    assert "already in use" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "words"),
    [("--step-cache", "no --step-cache"), ("--karras", "no Karras sigmas"), ("--size=33", "multiple of 8")],
)
def test_options_that_would_fail_every_request_are_refused_at_the_start(folder, capsys, option, words):
    assert main(["serve", str(folder / "sd"), "--port=0", option]) == 1
    assert words in capsys.readouterr().err


def test_the_options_of_a_model_that_needs_pictures_are_checked_too(folder, tmp_path):
    model = shutil.copytree(folder / "sd", tmp_path / "sd", ignore=shutil.ignore_patterns("*.safetensors"))
    unet = model / "unet/config.json"
    unet.write_text(json.dumps(json.loads(unet.read_text()) | {"in_channels": 9}))
    index = model / "model_index.json"
    index.write_text(index.read_text().replace("StableDiffusionPipeline", "StableDiffusionInpaintPipeline"))
    assert "mask" in Catalog(options_of(model), Request(steps=1)).describe()["accepts"]
    with pytest.raises(RequestError, match="Karras"):
        Catalog(options_of(model, "--karras"), Request())
