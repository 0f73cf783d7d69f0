"""Finds tensors that a layer leaves for later code on another rank, where they never arrive.

Many layers keep a tensor only to be looked at. So this follows what the later code can read: the
attributes, globals and closures that it names, and the containers among them.
"""

import dis
import functools
import itertools
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "headrace"}
_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CONST"}
_CONTAINERS = (list, tuple, set, deque, dict)
_LEAVES = (torch.Tensor, str, bytes, int, float, type(None))
# Of one container, and in all. A script's data may be within reach too.
_MOST_ITEMS, _MOST_OBJECTS = 256, 50_000


def _is_only_filled(following: Iterable[dis.Instruction]) -> bool:
    """Whether the object that code has just loaded is only added to, as a log is."""
    above = 0  # How many others are on the stack.
    for instruction in following:
        name = instruction.opname
        if above == 0 and name in ("LOAD_ATTR", "LOAD_METHOD"):
            return instruction.argval in ("append", "extend")
        if (name, above) in (("STORE_ATTR", 0), ("STORE_SUBSCR", 1)):
            return True
        above += dis.stack_effect(instruction.opcode, instruction.arg)
        is_item = name == "BINARY_SUBSCR" or instruction.argrepr == "[]"
        if above < 0 or (above == 0 and not is_item):
            break
    return False


@functools.cache
def _names_read(code: types.CodeType) -> frozenset[str]:
    names: set[str] = set()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        value = instruction.argval
        is_load = instruction.opname in _LOADS and isinstance(value, str)
        if isinstance(value, types.CodeType):
            names |= _names_read(value)
        elif is_load and not _is_only_filled(itertools.islice(instructions, index + 1, None)):
            names.add(value)
    return frozenset(names)


def _is_library(thing: Any) -> bool:
    home = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    return home != "__main__" and str(home).partition(".")[0] in _LIBRARIES


def _latest_items(container: Any) -> list[Any]:
    items = container.values() if isinstance(container, dict) else container
    return list(itertools.islice(items if isinstance(items, set) else reversed(items), _MOST_ITEMS))


class _Walk:
    """All that is within reach of some objects, each with the last name on the way to it."""

    def __init__(self, names: Iterable[str], skipped: Iterable[Any]) -> None:
        self.names, self._skipped = set(names), set(map(id, skipped))

    def reach(self, roots: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        while True:
            known = len(self.names)
            found: dict[int, tuple[str, Any]] = {}
            waiting = deque(roots)
            while waiting and len(found) < _MOST_OBJECTS:
                label, thing = waiting.popleft()
                if id(thing) not in found and id(thing) not in self._skipped:
                    found[id(thing)] = label, thing
                    waiting += self._parts(label, thing)
            if len(self.names) == known:
                return list(found.values())

    def _parts(self, label: str, thing: Any) -> Iterator[tuple[str, Any]]:
        # By its class, since isinstance would wake a lazy proxy.
        kind = type(thing)
        if issubclass(kind, _LEAVES):
            return
        if issubclass(kind, _CONTAINERS):
            yield from ((label, item) for item in _latest_items(thing))
        elif kind is types.FunctionType:
            yield from self._variables(thing)
        elif kind is types.MethodType:
            yield from ((label, thing.__func__), (label, thing.__self__))
        elif kind is functools.partial:
            yield from ((label, part) for part in (thing.func, thing.args, thing.keywords))
        elif kind in (staticmethod, classmethod, property):
            yield label, thing.fget if kind is property else thing.__func__
        elif not (issubclass(kind, type | types.ModuleType) and _is_library(thing)):
            yield from self._attributes(thing)

    def _variables(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        names = _names_read(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in names and cell != types.CellType():
                yield name, cell.cell_contents
        if not _is_library(function):
            self.names |= names
            yield function.__name__, function.__defaults__
            yield from ((n, function.__globals__[n]) for n in names & function.__globals__.keys())

    def _attributes(self, thing: Any) -> Iterator[tuple[str, Any]]:
        is_class = issubclass(type(thing), type)
        yield from (("", base) for base in (thing.__bases__ if is_class else [type(thing)]))
        fields = vars(thing) if type(thing).__dictoffset__ else {}
        yield from ((name, fields[name]) for name in self.names & fields.keys())
        if issubclass(type(thing), nn.Module):
            yield from fields["_modules"].items()


def _hold(thing: Any) -> Callable[[], Any]:
    """Weakly if it can be, so that other ranks' layers are freed."""
    try:
        return weakref.ref(thing)
    except TypeError:
        return lambda: thing


class _Reach:
    """What some code can read. Its places are found once, and looked into after each forward."""

    def __init__(self, readers: list[Any], skipped: list[Any]) -> None:
        walk = _Walk({"forward", "__call__"}, skipped)
        found = walk.reach([("a layer", reader) for reader in readers])
        self._names, self._skipped = walk.names, [_hold(thing) for thing in skipped]
        self._places = [
            (label, _hold(thing))
            for label, thing in found
            if not issubclass(type(thing), (*_LEAVES, tuple, types.MethodType))
            and not _holds_layers(thing)
        ]

    def contents(self) -> list[tuple[str, Any]]:
        walk = _Walk(self._names, [thing() for thing in self._skipped])
        return walk.reach([(label, place()) for label, place in self._places])


class SideChannels:
    def __init__(self, readers: list[Any], modules: list[nn.Module]) -> None:
        """A forward that this rank runs too may read back what it has left in its own module. So
        either those forwards are left out, or those modules are.
        """
        classes = {kind for part in modules for kind in type(part).__mro__}
        forwards = [vars(kind)["forward"] for kind in classes if "forward" in vars(kind)]
        self._reaches = [_Reach(readers, forwards), _Reach(readers, modules)]

    def check(self, first_node: int) -> None:
        """After a forward, whose first autograd node has that number."""
        for label, thing in (each for reach in self._reaches for each in reach.contents()):
            node = thing.grad_fn if issubclass(type(thing), torch.Tensor) else None
            if node is not None and node._sequence_nr() >= first_node:
                raise RuntimeError(
                    f"a layer has left a tensor with a gradient in `{label}`, for loss_fn or a "
                    "later layer to read, but only a layer's outputs cross a cut. Return it too, "
                    "or pass it to headrace.torch.add_loss_term; or detach it, if it is only logged"
                )


def _holds_layers(thing: Any) -> bool:
    """Such a list would keep them alive, and each is a place of its own."""
    if not issubclass(type(thing), _CONTAINERS):
        return False
    return any(issubclass(type(item), nn.Module) for item in _latest_items(thing))
