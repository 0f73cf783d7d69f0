"""Trains a list of pure JAX functions across stages and replicas. docs/bindings/jax.md is the guide."""

from ..result import Loss
from .engine import PipelineEngine
from .layers import Layer, Tied, tie

__all__ = ["Layer", "Loss", "PipelineEngine", "Tied", "tie"]
