"""Trains a list of PyTorch layers across stages, with the interface of DeepSpeed's pipeline."""

from ..group import Reduction
from ..work import Combination
from .collectives import all_gather, all_reduce, replicas
from .data import RepeatingLoader
from .engine import PipelineEngine
from .hugging_face import SplitError, from_pretrained, split
from .job import Job
from .module import LayerSpec, PipelineModule, TiedLayerSpec
from .reports import WeightedLoss, add_loss_term, report_metric
from .start import add_config_arguments, init_distributed, initialize

__all__ = [
    "Combination",
    "Job",
    "LayerSpec",
    "PipelineEngine",
    "PipelineModule",
    "Reduction",
    "RepeatingLoader",
    "SplitError",
    "TiedLayerSpec",
    "WeightedLoss",
    "add_config_arguments",
    "add_loss_term",
    "all_gather",
    "all_reduce",
    "from_pretrained",
    "init_distributed",
    "initialize",
    "replicas",
    "report_metric",
    "split",
]
