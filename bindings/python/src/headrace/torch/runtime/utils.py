import importlib.util
import random

import torch

__all__ = ["set_random_seed"]


def set_random_seed(seed: int) -> None:
    """Seeds Python's, NumPy's and PyTorch's generators."""
    random.seed(seed)
    if importlib.util.find_spec("numpy"):
        importlib.import_module("numpy").random.seed(seed)
    torch.manual_seed(seed)
