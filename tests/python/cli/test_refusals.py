"""Mistakes get one line and a failing status, before any weight is read."""

import http.server
import json
import os
import shutil
import socket
import sys
import threading
from pathlib import Path

import pytest

from cli.commands import spawn


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("sd", "", "has no weights for its"),
        ("sd", "--size big", "not a size"),
        ("sd", "--size 0", "0x0 is impossible"),
        ("sd", "--size=-8", "not a size"),
        ("sd", "--size 99999x8", "from 1 to 16384"),
        ("sd", "--size 30x64", "multiple of 8, as in 32x64"),
        ("sd", "--size 16384 --count 256", "more than this machine has"),
        ("flux", "--size 34", "multiple of 4"),
        ("flux2", "--size 34", "multiple of 4"),
        ("sd3", "--size 34", "multiple of 4"),
        ("sd3", "--size 32x68", "at most 64"),
        ("ddpm", "--size 64", "size is fixed"),
        ("sd", "--steps 0", "--steps"),
        ("sd", "--steps 2.5", "--steps"),
        ("sd", "--steps 1000", "at most 999 steps"),
        ("sd", "--seed -1", "--seed"),
        ("sd", "--seed 4294967296", "--seed"),
        ("sd", "--seed 1,,2", "--seed"),
        ("sd", "--seed 1,2 --count 3", "lists 2 seeds"),
        ("sd", "--guidance nan", "--guidance"),
        ("sd", "--guidance 3,5", "such as 0 or 3.5"),
        ("sd", "--dtype int8", "--dtype"),
        ("sd", "--colour red", "--colour"),
        ("sd", "--prompt \udcff", "not valid UTF-8"),
        ("flux", "--scheduler ddim", "cannot replace the FlowMatchEulerDiscreteScheduler"),
        ("sd", "-o nowhere/out.png", "cannot write nowhere/out.png: No such file"),
        ("ddpm", "--scheduler euler", "choose among ddim, dpm, lcm, unipc"),
        ("sd", "--karras", "choose a --scheduler among dpm, euler, heun, unipc"),
        ("sd", "--scheduler lcm --steps 51", "at most 50 steps"),
        ("sd", "--step-cache", "no --step-cache for the denoiser"),
        ("flux", "--step-cache taylor:0", "taylor[:INTERVAL]"),
        ("sd", "--strength 1.5", "from 0 to 1"),
        ("sd", "--image missing.png", "cannot read missing.png: No such file"),
        ("sd", "--controlnet some/net", "--controlnet needs --control-image"),
        ("sd", "--config some/model", "goes with a single-file checkpoint"),
        ("sd", "--text-encoder-2 t5.gguf", "has no text_encoder_2"),
        ("sd", "-o out.gif", "must end in .png, .jpg"),
        ("sd", "-o out.mp4", "makes still pictures"),
        ("sd", "-o out.webp --size 2048 --enlarge 8", "a side is at most 16383"),
        ("sd", "-o {n}/out.png", "cannot write 1/out.png"),
        ("sd", f"-o {'long' * 100}.png", "File name too long"),
    ],
    ids=lambda value: ascii(value)[1:-1][:30],
)
def test_a_bad_option(systolic, hollow, name, options, words):
    systolic("generate", hollow / name, "--prompt", "a", *options.split()).assert_refused(words)
    assert not list(Path().iterdir())


def test_no_command(systolic):
    systolic().assert_refused("COMMAND")


def test_no_prompt(systolic, hollow):
    systolic("generate", hollow / "sd").assert_refused("needs a prompt")


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_an_output_that_is_not_a_file(systolic, hollow, make):
    make("out.png")
    systolic("generate", hollow / "ddpm", "-o", "out.png").assert_refused("cannot write out.png", "not a regular file")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("./missing", "there is no folder ./missing"),
        (".", "not a Diffusers pipeline"),
        (__file__, "is not a GGUF file, a safetensors file"),
        ("not a name", "neither a folder nor a name"),
        ("", "neither a folder nor a name"),
    ],
    ids=["missing", "empty", "file", "invalid", "blank"],
)
def test_not_a_model(systolic, model, words):
    systolic("generate", model).assert_refused(words)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ("{", "cannot read model_index.json"),
        ("[]", "not a JSON object"),
        ("{}", "not a Diffusers pipeline"),
        ('{"_class_name": "NextYearsPipeline"}', "lacks"),
        ('{"_class_name": "StableDiffusionInstructPix2PixPipeline"}', "from text alone"),
        ('{"_class_name": "StableAudioPipeline"}', "does not make pictures"),
    ],
)
def test_a_bad_index(systolic, index, words):
    Path("model_index.json").write_text(index)
    systolic("generate", ".").assert_refused(words)


@pytest.mark.parametrize("entry", [{"_class_name": ["own", "Pipeline"]}, {"unet": ["own", "Model"]}])
def test_a_models_own_code_is_not_run(systolic, models, entry):
    folder = Path(shutil.copytree(models / "ddpm", "model"))
    index = folder / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | entry))
    for place in (folder, folder / "unet"):
        (place / "own.py").write_text("open('ran', 'w').close()")
    systolic("generate", folder).assert_refused("never run")
    assert not Path("ran").exists()


def test_a_missing_extra(systolic, hollow, monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    systolic("generate", hollow / "ddpm").assert_refused("needs accelerate", ".[diffusers]")


def test_a_bad_plugin(hollow):
    spawn("generate", hollow / "ddpm", SYSTOLIC_PLUGIN="abacus").assert_refused("abacus")


def test_a_traceback_on_request(systolic):
    with pytest.raises(Exception, match="there is no folder"):
        systolic("generate", "./missing", "--traceback")


class RefusingHub(http.server.BaseHTTPRequestHandler):
    """Answers for the model STATUS/CODE with that status and error code."""

    def do_HEAD(self):
        status, code = self.path.split("/")[1:3]
        self.send_response(int(status))
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def ask_hub(port, model, **environment):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": "home", "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
    return spawn("generate", model, **hub | environment)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("401/GatedRepo", "is gated"),
        ("403/GatedRepo", "hf auth login"),
        ("404/RepoNotFound", "no folder or Hub model"),
        ("404/EntryNotFound", "not a Diffusers pipeline"),
        ("404/Other", "not a Diffusers pipeline"),
        ("403/Other", "403 Forbidden"),
    ],
)
def test_the_hub_refuses(model, words):
    with http.server.HTTPServer(("127.0.0.1", 0), RefusingHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = ask_hub(server.server_port, model)
        server.shutdown()
    result.assert_refused(model, words)


@pytest.mark.parametrize(("offline", "words"), [("0", "cannot be reached"), ("1", "HF_HUB_OFFLINE")])
def test_no_network(offline, words):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        ask_hub(deaf.getsockname()[1], "some/model", HF_HUB_OFFLINE=offline).assert_refused("some/model", words)
