from ...engine import PipelineEngine

__all__ = ["PipelineEngine"]
