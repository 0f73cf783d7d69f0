"""Where scripts/gpu-check puts things, and the environments in which they run."""

import importlib.util
import os
from pathlib import Path

from processes import TOOLKIT

HERE = Path(__file__).resolve().parent
TOP = HERE.parent.parent
HEADRACE = TOP / "bin" / "headrace"
LIBRARIES = TOP / "lib"  # And the test programs, which look for the modules beside themselves.
CUDA_UCX = TOP / "ucx" / "libucx" / "lib"
BINDING = TOP / "bindings" / "python"
REFERENCE = TOP / "tests" / "reference"
STAND_IN = LIBRARIES / "libstand-in-cuda.so"

IS_REHEARSAL = STAND_IN.exists()
TORCH_DEVICE = "cpu" if IS_REHEARSAL else "cuda"


def search_path(*folders: object) -> str:
    return os.pathsep.join(str(folder) for folder in folders if folder)


def cuda_folders() -> list[Path]:
    """PyTorch's come first, so that both sides of a comparison have the same cuBLAS."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    folders = [folder for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    return [*folders, TOOLKIT / "lib64"]


def environment(*python_folders: Path, cuda_ucx: bool = False) -> dict[str, str]:
    """For whatever runs Headrace. Its UCX is the packing machine's, or the CUDA-aware one."""
    ucx = CUDA_UCX if cuda_ucx else LIBRARIES
    inherited_libraries = os.environ.get("LD_LIBRARY_PATH")
    variables = {
        "HEADRACE": str(HEADRACE),
        "HEADRACE_PREFIX": str(TOP),
        "HEADRACE_UCX": str(CUDA_UCX) if cuda_ucx else "system",
        "LD_LIBRARY_PATH": search_path(ucx, LIBRARIES, inherited_libraries, *cuda_folders()),
        "PYTHONPATH": search_path(
            *python_folders, HERE, BINDING / "src", os.environ.get("PYTHONPATH")
        ),
        # The modules of any UCX that this machine has would not fit the bundle's.
        "UCX_MODULE_DIR": str(ucx / "ucx"),
    }
    if IS_REHEARSAL:
        variables |= {
            "HEADRACE_STAND_IN_DEVICES": "1",
            "HEADRACE_STAND_IN_HIDDEN": "1",
            "LD_PRELOAD": str(STAND_IN),
            # A PyTorch that was built for CUDA would take the stand-in for a GPU.
            "CUDA_VISIBLE_DEVICES": "",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        }
    return os.environ | variables
