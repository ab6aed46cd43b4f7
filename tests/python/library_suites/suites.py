"""Which tests of each library are run, and how they are told of the device."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str
    library: str
    paths: tuple[str, ...]  # patterns, within the checkout
    tests: str = ""  # an expression that finds the names of the tests to run


SUITES = {
    suite.name: suite
    for suite in (
        Suite("hooks", "diffusers", ("tests/hooks",)),
        Suite("schedulers", "diffusers", ("tests/schedulers",)),
        Suite("models", "diffusers", ("tests/models",)),
        Suite("pipelines", "diffusers", ("tests/pipelines", "tests/lora")),
        # AdaLoRA, VB-LoRA and the like are other methods.
        Suite("lora", "peft", ("tests/test_*.py",), r"(?i)(?<![a-z])lora|TestLora"),
        Suite(
            "text",
            "transformers",
            tuple(f"tests/models/{model}/test_modeling_{model}.py" for model in ("t5", "clip", "llama", "mixtral")),
        ),
    )
}
LIBRARIES = list(dict.fromkeys(suite.library for suite in SUITES.values()))


def environment(device):
    """PEFT has no such setting: it takes PyTorch's accelerator, and so the CPU only where the device is not loaded."""
    common = {
        "DIFFUSERS_TEST_DEVICE": device,
        "TRANSFORMERS_TEST_DEVICE": device,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    if device == "cpu":
        return common | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    # Diffusers both opens this name and imports it, so the file must be in the working folder.
    return common | {"DIFFUSERS_TEST_DEVICE_SPEC": "device_spec.py", "SYSTOLIC_FALLBACK": "warn"}
