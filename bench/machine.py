"""Prints a sentence that names the processor and the software that the benchmarks run on."""

import json
import subprocess
import sys
from importlib import metadata

from bench import runtimes
from bench.contender import prepare_environment, usable_cpus

if __name__ == "__main__":
    prepare_environment(usable_cpus())
    info = json.loads(subprocess.check_output([sys.executable, "-m", "systolic", "info", "--json"]))
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ["torch", "jax", *runtimes.installed()])
    print(f"The processor is {info['device_kind']}, with {usable_cpus()} threads and the `{info['isa']}` kernels.")
    print(f"The software is {versions}.")
