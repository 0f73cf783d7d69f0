"""DeepSpeed's `pipe`."""

from .module import DualPipeVModule, LayerSpec, PipelineModule, TiedLayerSpec

__all__ = ["DualPipeVModule", "LayerSpec", "PipelineModule", "TiedLayerSpec"]
