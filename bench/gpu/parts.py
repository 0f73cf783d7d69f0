"""All that the bundle checks. A new part is a function that gives its steps, and a line in PARTS."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass

import offload_targets
import selections
import targets
from activation_paths import DIRECT, STAGED
from agreement import TOLERANCES, judge_real_size
from bundle import BINDING, HEADRACE, HERE, IS_REHEARSAL, LIBRARIES, REFERENCE, TOP, environment
from gpu_workloads import UPDATE_ELEMENTS
from llama_targets import CHECKS, TIMINGS, judge_llama
from processes import TOOLKIT
from protocol import Figures
from steps import Company, Step
from verdicts import Judge, Verdict

# The stand-in has no driver, so the CUDA-aware UCX cannot reach its memory.
PATH_WITH_CUDA_UCX = STAGED if IS_REHEARSAL else DIRECT


def script(name: str, *arguments: object) -> list[object]:
    return [sys.executable, HERE / name, *arguments]


def catch2(selection: selections.Selection) -> list[object]:
    program, test_filter = selection
    # The durations show how far a program got.
    return [LIBRARIES / program, test_filter, "--durations", "yes"]


def command_tests(name: str, tests: str, path: str = STAGED, cuda_ucx: bool = False) -> Step:
    folders = TOP / "tests" / "command", TOP / "tests" / "cuda" / "command"
    variables = environment(*folders, cuda_ucx=cuda_ucx) | {"HEADRACE_TEST_PATH": path}
    return Step(name, [sys.executable, "-m", "unittest", "-v", tests], variables, runs_tests=True)


def machine() -> list[Step]:
    steps = [
        Step("info", [HEADRACE, "info"], environment()),
        Step("info-cuda-ucx", [HEADRACE, "info"], environment(cuda_ucx=True)),
    ]
    return steps if IS_REHEARSAL else [*steps, Step("nvidia-smi", ["nvidia-smi"], os.environ)]


def real_size() -> list[Step]:
    return [
        Step(f"real-size-{precision}", script("real_size.py", precision), environment())
        for precision in TOLERANCES
    ]


def llama() -> list[Step]:
    checks = [
        Step(name, script("llama_check.py", *arguments), environment())
        for name, arguments in CHECKS.items()
    ]
    timings = [
        Step(name, script("llama_speed.py", method), environment(), Company.ALONE)
        for name, method in TIMINGS.items()
    ]
    return checks + timings


def sanitizers() -> list[Step]:
    def under(tool: str) -> list[object]:
        if IS_REHEARSAL:
            return []
        return [
            shutil.which("compute-sanitizer") or TOOLKIT / "bin" / "compute-sanitizer",
            *("--tool", tool, "--kernel-name", f"kns={selections.KERNEL_NAMESPACE}"),
            *("--target-processes", "all", "--launch-timeout", 120),
            # Tests make calls fail on purpose.
            *("--report-api-errors", "no", "--error-exitcode", 1),
        ]

    # A rehearsal has no sanitizer, and runs each command once without it.
    tools = ["memcheck"] if IS_REHEARSAL else ["racecheck", "memcheck", "synccheck"]
    steps = [
        Step(f"{tool}-{name}", [*under(tool), *catch2(selection)], environment(), runs_tests=True)
        for tool in tools
        for name, selection in selections.SANITIZED.items()
    ]
    job = [HEADRACE, "train", "--model", REFERENCE / "model"]
    job += ["--data", REFERENCE / "data.safetensors"]
    flags = ["--device", "cuda", "--set", "headrace.device_index=0", "--stages", 2, "--steps", 2]
    return [*steps, Step("memcheck-train", [*under("memcheck"), *job, *flags], environment())]


def reference() -> list[Step]:
    return [command_tests("reference", "test_on_gpu.SharedGpuTest")]


def nccl() -> list[Step]:
    return [command_tests("nccl", "test_on_gpu.NcclTest")]


def direct() -> list[Step]:
    return [command_tests("direct", "test_activation_paths", PATH_WITH_CUDA_UCX, cuda_ucx=True)]


def staged() -> list[Step]:
    return [command_tests("staged", "test_activation_paths")]


def torch() -> list[Step]:
    command, tests = script("torch_tests.py"), BINDING / "tests"
    return [
        Step("torch", command, environment(tests)),
        Step("torch-cuda-ucx", command, environment(tests, cuda_ucx=True)),
    ]


def suites() -> list[Step]:
    return [
        Step(name, catch2(selection), environment(), runs_tests=True)
        for name, selection in selections.SUITES.items()
    ]


def update() -> list[Step]:
    command = [LIBRARIES / "gpu-update", UPDATE_ELEMENTS]
    return [Step("update", command, environment(), Company.ALONE)]


def transfers() -> list[Step]:
    jobs: list[tuple[str, list[object], dict[str, str]]] = [
        (targets.ONE_STAGE, [1], environment()),
        (targets.BY_STAGING, [2, "--path", STAGED], environment()),
        (targets.BY_DIRECT, [2, "--path", PATH_WITH_CUDA_UCX], environment(cuda_ucx=True)),
    ]
    return [
        Step(name, script("transfers.py", *arguments), variables, Company.ALONE)
        for name, arguments, variables in jobs
    ]


def offload() -> list[Step]:
    variables = environment(cuda_ucx=True)
    return [
        Step(name, script("offload.py", name), variables, Company.ALONE)
        for name in offload_targets.JOBS
    ]


def memory() -> list[Step]:
    # What fills the stand-in takes the CPU's memory.
    variables = environment() | {"HEADRACE_STAND_IN_MEMORY": str(256 << 20)}
    steps = []
    for name, (program, test_filter) in selections.ALONE.items():
        cases = selections.each_case(LIBRARIES / program, test_filter, variables)
        # One case may well skip. If none is listed, the whole filter's step fails and says why.
        for number, case in enumerate(cases or [test_filter], 1):
            title, command = f"memory-{name}-{number}", catch2((program, case))
            steps.append(Step(title, command, variables, Company.ALONE, runs_tests=not cases))
    command = script("torch_tests.py", "--filling")
    return [*steps, Step("memory-torch", command, environment(BINDING / "tests"), Company.ALONE)]


def speed() -> list[Step]:
    return [Step(targets.OWN, script("headrace_gpt2.py"), environment(), Company.HELD)]


def peers() -> list[Step]:
    """PyTorch runs as it is installed, with none of the bundle's libraries."""
    return [
        Step(name, script("torch_gpt2.py", *name.split("-", 1)), os.environ, Company.HELD)
        for name in targets.COMPILED + targets.EAGER
    ]


def no_verdicts(_: dict[str, Figures]) -> list[Verdict]:
    return []


@dataclass(frozen=True)
class Part:
    steps: Callable[[], list[Step]]
    judge: Judge = no_verdicts


# Steps start in this order as cores come free, so the long ones come early.
PARTS = {
    "machine": Part(machine),
    "real-size": Part(real_size, judge_real_size),
    "llama": Part(llama, judge_llama),
    "sanitizers": Part(sanitizers),
    "reference": Part(reference),
    "direct": Part(direct),
    "staged": Part(staged),
    "nccl": Part(nccl),
    "torch": Part(torch),
    "suites": Part(suites),
    "update": Part(update, targets.judge_update),
    "transfers": Part(transfers, targets.judge_transfers),
    "memory": Part(memory),
    "speed": Part(speed, targets.judge_speed),
    "peers": Part(peers, targets.judge_peers),
    "offload": Part(offload, offload_targets.judge_offload),
}
