from ..data import RepeatingLoader

__all__ = ["RepeatingLoader"]
