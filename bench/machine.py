"""Gets this machine ready for the benchmark."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "bench" / ".peers"

# Builds of PyTorch, by their matrix library. Which is faster depends on the processor's maker.
# PyPI's torch would bring gigabytes of CUDA libraries.
TORCH_BUILDS = {
    "mkl": ["pytorch=*=cpu_mkl*"],
    "openblas": ["pytorch=*=cpu_generic*", "libblas=*=*openblas"],
}
PEER_PACKAGES = ["deepspeed", "transformers", "peft"]


def run(*command: object) -> None:
    words = [str(word) for word in command]
    if subprocess.run(words, stdout=sys.stderr, check=False).returncode != 0:
        raise SystemExit(f"bench: this failed: {' '.join(words)}")


def build_headrace() -> Path:
    """Gives the build folder."""
    run(ROOT / "scripts" / "build", "runnable")
    return ROOT / "build"


def install_peers(torch_build: str) -> Path:
    return install_python(torch_build, [*TORCH_BUILDS[torch_build], "numpy"], PEER_PACKAGES)


def install_jax() -> Path:
    return install_python("jax", [], ["jax", "optax"])


def install_python(name: str, from_conda: list[str], from_pip: list[str]) -> Path:
    """Gives a Python that has those packages, installing them the first time."""
    folder = PEERS / name
    python, finished = folder / "bin" / "python", folder / "installed"
    if finished.exists() and finished.read_text().split() == from_pip:
        return python
    if not shutil.which("micromamba"):
        raise SystemExit(
            "bench: install micromamba, which fetches the peers, "
            f"or pass --python with a Python that has {', '.join([*from_conda, *from_pip])}"
        )
    shutil.rmtree(folder, ignore_errors=True)
    packages = ["python=3.11", *from_conda, "pip"]
    run("micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages)
    run(python, "-m", "pip", "install", *from_pip)
    finished.write_text(" ".join(from_pip))
    return python


def kernel_choices() -> list[dict[str, str]]:
    """Variables to try. OpenBLAS leaves AVX-512 unused on a processor that it does not know."""
    if "avx512vl" in Path("/proc/cpuinfo").read_text().split():
        return [{}, {"OPENBLAS_CORETYPE": "SkylakeX"}]
    return [{}]


def processor_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
