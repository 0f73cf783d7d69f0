"""Trains a list of PyTorch layers across stages, with the interface of DeepSpeed's pipeline."""

from ..work import Combination
from .data import RepeatingLoader
from .engine import PipelineEngine
from .module import LayerSpec, PipelineModule, TiedLayerSpec
from .reports import WeightedLoss, add_loss_term, report_metric
from .start import add_config_arguments, init_distributed, initialize

__all__ = [
    "Combination",
    "LayerSpec",
    "PipelineEngine",
    "PipelineModule",
    "RepeatingLoader",
    "TiedLayerSpec",
    "WeightedLoss",
    "add_config_arguments",
    "add_loss_term",
    "init_distributed",
    "initialize",
    "report_metric",
]
