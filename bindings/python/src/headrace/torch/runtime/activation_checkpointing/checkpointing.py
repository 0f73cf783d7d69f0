from ...checkpointing import checkpoint, configure, non_reentrant_checkpoint

__all__ = ["checkpoint", "configure", "non_reentrant_checkpoint"]
