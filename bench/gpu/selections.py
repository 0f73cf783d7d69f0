"""Which cases of the C++ test programs each step runs, as Catch2's filters."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

ENGINE, LAYERS = "cuda-engine-test", "cuda-layers-test"

# A test with this in its name may fill the GPU, and so runs alone.
FILLS_GPU = "memory"

Selection = tuple[str, str]  # A program and its filter.


def beside_others(program: str, *patterns: str) -> Selection:
    return program, ",".join(f'{pattern}~[.]~"*{FILLS_GPU}*"' for pattern in patterns)


# The engine's program also holds the CPU's tests of whole jobs, with their hosts on the GPU. These
# tags have a process each, for speed, and one more takes all other cases.
ENGINE_TAGS = ["device", "collective", "streams", "property", "checkpoint", "reduction"]
OTHER_TAGS = "".join(f"~[{tag}]" for tag in ENGINE_TAGS)

SUITES = {
    **{f"engine-{tag}": beside_others(ENGINE, f"[{tag}]~[cpu]") for tag in ENGINE_TAGS},
    "engine-others": beside_others(ENGINE, f"{OTHER_TAGS}~[cpu]"),
    "layers": beside_others(LAYERS, "~[cpu]"),
}

# Hidden cases count here. Each has a process to itself, and so all of the GPU's memory.
ALONE = {
    "engine": (ENGINE, f'"*{FILLS_GPU}*"~[cpu]'),
    "layers": (LAYERS, f'"*{FILLS_GPU}*"'),
}

# These launch each kernel, and few enough times for compute-sanitizer.
SANITIZED = {
    "device": beside_others(ENGINE, "[device]"),
    "layers": beside_others(
        LAYERS,
        '"linear*"',
        '"layer norm*"',
        '"attention*"',
        '"embedding*"',
        '"dropout*"',
        '"ids and targets out of range*"',
        '"RMS norm*"',
        '"rotary*"',
        '"grouped heads*"',
        '"a whole Llama*"',
        '"quantized projections*"',
        '"a padding token*"',
        '"generating with a cache*"',
        '"offsets that make no sense*"',
    ),
}

# Part of the mangled name of each kernel of ours. The sanitizer finds false faults in cuBLAS's.
KERNEL_NAMESPACE = "headrace"


def each_case(program: Path, test_filter: str, environment: Mapping[str, str]) -> list[str]:
    """A filter for each case that matches. There is none if the program cannot list them."""
    # Catch2's version 2 knows only the first way, and version 3 only the second.
    for listing in (["--list-test-names-only"], ["--list-tests", "--verbosity", "quiet"]):
        try:
            command = [str(program), test_filter, *listing]
            listed = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=30, check=False
            )
        except (OSError, subprocess.TimeoutExpired):
            break
        if names := listed.stdout.strip().splitlines():
            return [re.sub(r'([][,"\\])', r"\\\1", name) for name in names]
        if not listed.stderr:
            break
    return []
