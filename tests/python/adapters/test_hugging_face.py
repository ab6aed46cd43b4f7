"""Loading, placing, offloading and resuming through Transformers, Accelerate, PEFT and Diffusers."""

import copy
from unittest import mock

import accelerate
import diffusers
import peft
import pytest
import tokenizers
import torch
import transformers

from adapters.unadapted import without
from models.support import SLOW_ON_XLA, assert_same, seeded

IDS = torch.arange(1, 25).view(4, 6)
Llama = transformers.LlamaForCausalLM


def llama(**options):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 1}
    return seeded(Llama, transformers.LlamaConfig(vocab_size=40, **sizes, **options))


def assert_same_logits(got, want):
    assert_same(got(IDS.to("tpu")).logits, want(IDS).logits)


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def machine_with(available):
    return mock.patch("psutil.virtual_memory", lambda: mock.Mock(available=available))


@pytest.mark.parametrize("device_map", ["auto", "balanced", "balanced_low_0", "sequential", "tpu", 0])
def test_a_device_map_finds_the_device(tmp_path, device_map):
    model = llama()
    model.save_pretrained(tmp_path)
    loaded = Llama.from_pretrained(tmp_path, device_map=device_map)
    assert {weight.device.type for weight in loaded.parameters()} == {"tpu"}
    assert_same_logits(loaded, model)


@pytest.mark.parametrize("max_memory", [None, {0: 20000, "cpu": 90000}, {"tpu": "20KB", "cpu": "90KB"}])
def test_what_does_not_fit_is_offloaded_to_disk(tmp_path, max_memory):
    model = llama()
    model.save_pretrained(tmp_path)
    with machine_with(20000):
        loaded = Llama.from_pretrained(
            tmp_path, device_map="auto", max_memory=max_memory, offload_folder=tmp_path / "o"
        )
    assert 0 in loaded.hf_device_map.values() and ("cpu" if max_memory else "disk") in loaded.hf_device_map.values()
    assert_same_logits(loaded, model)


def test_accelerate_dispatches_and_offloads(tmp_path):
    model = llama()
    model.save_pretrained(tmp_path)
    with accelerate.init_empty_weights():
        empty = Llama(model.config)
    placed = accelerate.load_checkpoint_and_dispatch(empty, str(tmp_path / "model.safetensors"), device_map="auto")
    assert placed.device.type == "tpu"
    assert_same_logits(placed, model)
    assert_same_logits(accelerate.disk_offload(copy.deepcopy(model), tmp_path / "o", torch.device("tpu")), model)


@pytest.mark.parametrize(
    ("facts", "want"),
    [({"platform": "cpu"}, {0: 5000}), ({"platform": "cuda"}, {0: 5000, "cpu": 5000})],
)
def test_a_plugin_that_reports_no_limit_gets_the_machines(facts, want):
    with (
        machine_with(5000),
        mock.patch("torch.accelerator.get_memory_info", side_effect=NotImplementedError),
        mock.patch("torch.tpu.info", lambda: facts),
    ):
        assert accelerate.utils.get_max_memory() == want


def test_accelerate_memory_is_needed():
    with without("accelerate_memory"), machine_with(5000):
        assert sum(accelerate.utils.modeling.get_max_memory().values()) > 5000


def test_diffusers_places_and_offloads(tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = seeded(diffusers.UNet2DModel, 4, layers_per_block=1, norm_num_groups=2, add_attention=False, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path)
    x = torch.randn(1, 3, 4, 4)
    want = unet(x, 1).sample
    with mock.patch.object(diffusers.UNet2DModel, "_no_split_modules", []):
        loaded = [diffusers.UNet2DModel.from_pretrained(tmp_path / "unet", device_map="auto")]
    loaded += [diffusers.DDPMPipeline.from_pretrained(tmp_path, device_map=how).unet for how in ("balanced", "tpu")]
    assert {each.device.type for each in loaded} == {"tpu"}
    unet.enable_group_offload(torch.device("tpu"), offload_type="leaf_level", offload_to_disk_path=str(tmp_path / "o"))
    with torch.no_grad():
        for each in (*loaded, unet, unet):
            assert_same(each(x.to("tpu"), 1).sample, want)


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_a_saved_lora_loads(tmp_path, device):
    tuned = peft.get_peft_model(llama(), peft.LoraConfig(init_lora_weights=False)).eval()
    tuned.save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(llama().to(device), tmp_path)
    assert {weight.device.type for weight in loaded.parameters()} == {device}
    assert_same(loaded(IDS.to(device)).logits, tuned(IDS).logits)


def test_peft_device_is_needed():
    with without("peft_device"), mock.patch("systolic._C.is_open", lambda: False):
        assert peft.utils.other.infer_device() == "tpu"


def generator(model, **options):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(40)}, "0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    return transformers.pipeline("text-generation", model, tokenizer=tokenizer, **options)


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_a_pipeline_leaves_its_model_where_it_is(device):
    for options in ({}, {"device": 0}):
        pipeline = generator(llama().to(device), **options)
        assert pipeline.device.type == pipeline.model.device.type == device
    assert generator(llama().to(device), device="cpu").model.device.type == "cpu"


def test_transformers_pipeline_is_needed():
    with without("transformers_pipeline"):
        assert generator(llama().to("tpu")).model.device.type == "cpu"


def generate(device, **options):
    return llama().to(device).generate(IDS.to(device), max_new_tokens=3, do_sample=False, **options).cpu()


@pytest.mark.parametrize("cache", ["offloaded", "offloaded_static"])
def test_generating_with_an_offloaded_cache(cache):
    assert torch.equal(generate("tpu", cache_implementation=cache, disable_compile=True), generate("cpu"))


def test_transformers_offloaded_cache_is_needed():
    with (
        without("transformers_offloaded_cache"),
        pytest.raises((AssertionError, RuntimeError, ValueError), match=r"(?i)cuda|NVIDIA"),
    ):
        generate("tpu", cache_implementation="offloaded")


def test_accelerate_knows_that_memory_ran_out():
    @accelerate.find_executable_batch_size(starting_batch_size=10)
    def train(batch_size):
        torch.ones(2**45 if batch_size == 10 else 1, device="tpu").cpu()
        return batch_size

    assert train() < 10


def test_transformers_flex_attention_is_needed():
    assert llama(attn_implementation="flex_attention").config._attn_implementation == "flex_attention"
    with without("transformers_flex_attention"):
        assert not transformers.utils.import_utils.is_torch_flex_attn_available()


def train(folder, resume=None, dropout=0.5, **options):
    arguments = transformers.TrainingArguments(
        folder, max_steps=4, save_steps=2, per_device_train_batch_size=2, learning_rate=0.01, report_to=[], **options
    )
    rows = [{"input_ids": row, "labels": row} for row in IDS]
    trainer = transformers.Trainer(llama(attention_dropout=dropout).requires_grad_(), arguments, train_dataset=rows)
    trainer.train(resume)
    return trainer


@pytest.mark.parametrize("fp16", [pytest.param(False, marks=SLOW_ON_XLA), pytest.param(True, marks=SLOW_ON_XLA)])
def test_a_resumed_trainer_ends_with_the_same_weights(tmp_path, fp16):
    whole = train(tmp_path, fp16=fp16)
    resumed = train(tmp_path / "again", str(tmp_path / "checkpoint-2"), fp16=fp16)
    assert whole.model.device.type == "tpu" and not torch.equal(
        whole.model.lm_head.weight.cpu(), llama().lm_head.weight
    )
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    if fp16:
        assert resumed.accelerator.scaler.state_dict() == whole.accelerator.scaler.state_dict() != {}


@pytest.mark.parametrize("fp16", [pytest.param(True, marks=SLOW_ON_XLA)])
def test_a_trainer_takes_the_steps_that_it_takes_on_the_cpu(tmp_path, fp16, monkeypatch):
    ours = train(tmp_path, dropout=0, fp16=fp16, optim="sgd")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    theirs = train(tmp_path, dropout=0, fp16=fp16, optim="sgd")
    assert (ours.model.device.type, theirs.model.device.type) == ("tpu", "cpu")
    got, want = (each.model.lm_head.weight.detach().cpu() - llama().lm_head.weight for each in (ours, theirs))
    assert_same(got, want, tolerance=2**-7)  # a few roundings to f16, each of up to 2^-11


def test_transformers_use_cpu_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    with without("transformers_use_cpu"):
        assert transformers.TrainingArguments(tmp_path).device.type == "tpu"


def test_transformers_rng_state_is_needed(tmp_path):
    trainer = transformers.Trainer(llama(), transformers.TrainingArguments(tmp_path, report_to=[]))
    with without("transformers_rng_state"):
        trainer._save_rng_state(tmp_path)
        first = torch.rand(4, device="tpu")
        trainer._load_rng_state(tmp_path)
    assert not torch.equal(torch.rand(4, device="tpu"), first)


def test_an_accelerator_scales_fp16_and_restores_its_state(tmp_path):
    accelerator = accelerate.Accelerator(
        mixed_precision="fp16", kwargs_handlers=[accelerate.utils.GradScalerKwargs(init_scale=4.0)]
    )
    model, seen = torch.nn.Linear(2, 1), []
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.5, momentum=0.5))
    before = model.weight.detach().clone()
    accelerator.save_state(tmp_path)
    for _ in range(2):
        accelerator.load_state(tmp_path, map_location="on_device")
        seen.append(torch.rand(2, device="tpu"))
        optimizer.zero_grad()
        accelerator.backward(model(torch.ones(2, device=accelerator.device)).sum())
        assert model.weight.grad.tolist() == [[4, 4]]
        optimizer.step()
        torch.testing.assert_close(model.weight.detach(), before - 0.5)
    assert torch.equal(*seen) and accelerator.device.type == "tpu"


def test_accelerate_fp16_is_needed():
    with without("accelerate_fp16"), pytest.raises(ValueError, match="fp16"):
        accelerate.Accelerator(mixed_precision="fp16")
