"""Lets a save reach the disk in a forked child of `multiprocessing`.

Such a child ends with `os._exit`, which skips the library's own wait. Freeing an engine waits too,
and unlike `await_save` it needs nothing of the other ranks.
"""

import multiprocessing.util
import threading
import weakref

from ._handle import Pointer

# Those of `multiprocessing` itself go down to -100, and the lowest runs last.
_LAST_PRIORITY = -1000

_savers: weakref.WeakValueDictionary[int, Pointer] = weakref.WeakValueDictionary()


def finish_save_at_exit(engine: Pointer) -> None:
    is_child = multiprocessing.parent_process() is not None
    if is_child and multiprocessing.get_start_method() != "spawn" and id(engine) not in _savers:
        _savers[id(engine)] = engine
        multiprocessing.util.Finalize(None, _free_savers, exitpriority=_LAST_PRIORITY)


def _free_savers() -> None:
    # Other threads may still be training, and older Pythons wait for them only after finalizers.
    threading._shutdown()  # type: ignore[attr-defined]
    for engine in list(_savers.values()):
        engine.release()
