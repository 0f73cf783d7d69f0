"""The ranks of one job, and the transport between them."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

from ._abi import abi, decode, encode, encode_message
from ._handle import Handle, Pointer, Returned, interruptibly, make
from .config import Config
from .errors import ArgumentError
from .group import Group, Reduction
from .tensor import TensorLike

_MOST_RANKS = 1 << 16


class Lobby(Handle):
    """A free port of `host` at which rank 0 will wait. Without one, for this machine alone."""

    def __init__(self, host: str | None = None) -> None:
        self._held = make(abi.lobby_free, abi.lobby_new, encode(host))

    @property
    def address(self) -> str:
        """What the other ranks pass to `World.join_at`."""
        return decode(abi.lobby_address(self._pointer))


class World(Handle):
    """One rank's place in a job. The rank leaves once its world and its engines are freed."""

    _of_launcher: weakref.ref[World] | None = None  # A process can join that only once.

    def __init__(self) -> None:
        raise TypeError("a World comes from World.join, join_at, join_from_lobby or local")

    @classmethod
    def join(cls, config: Config | None = None) -> World:
        """Joins the job of `headrace launch`, torchrun, mpiexec or srun, or else makes one rank."""
        world = cls._joined(abi.world_join, config)
        if world.size > 1:
            World._of_launcher = weakref.ref(world)
        return world

    @classmethod
    def join_at(cls, address: str, rank: int, size: int, config: Config | None = None) -> World:
        """Rank 0 listens at `address`: "HOST:PORT", or "@NAME" on one machine."""
        return cls._joined(abi.world_join_at, config, rank, size, encode(address))

    @classmethod
    def join_from_lobby(cls, lobby: Lobby, size: int, config: Config | None = None) -> World:
        """Joins as rank 0. A lobby serves one attempt."""
        return cls._joined(abi.world_join_from_lobby, config, size, lobby._pointer)

    @classmethod
    def local(cls, size: int, config: Config | None = None) -> list[World]:
        """All the ranks of a world inside this process, for one thread each."""
        if not 1 <= size <= _MOST_RANKS:
            raise ArgumentError(f"a world has from 1 to {_MOST_RANKS} ranks, not {size}")
        addresses = (ctypes.c_void_p * size)()
        abi.world_new_local(config and config._pointer, size, addresses)
        pointers = [Pointer(abi.world_free) for _ in addresses]
        for pointer, address in zip(pointers, addresses, strict=True):
            pointer.value = address
        return [cls._of(pointer) for pointer in pointers]

    @classmethod
    def _joined(cls, join: Callable[..., Any], config: Config | None, *arguments: object) -> World:
        settings = config and config._pointer
        return cls._of(interruptibly(lambda: make(abi.world_free, join, settings, *arguments)))

    @property
    def rank(self) -> int:
        return abi.world_rank(self._pointer)

    @property
    def size(self) -> int:
        return abi.world_size(self._pointer)

    @property
    def fetched_bytes(self) -> int:
        """Of the files and answers that this rank has had from rank 0."""
        return abi.world_fetched_bytes(self._pointer)

    def barrier(self) -> None:
        """Waits until every rank has called it."""
        self._wait(lambda: abi.world_barrier(self._pointer))

    def group(self) -> Group:
        """All ranks, for collectives on CPU memory."""
        return Group(self, self._interrupt, abi.world_group)

    def all_reduce(self, array: TensorLike, reduction: Reduction = Reduction.SUM) -> None:
        """Overwrites a contiguous array with the sum, or another reduction, over all ranks."""
        self.group().all_reduce(array, reduction)

    def broadcast(self, array: TensorLike, root: int = 0) -> None:
        """Overwrites a contiguous array with that of rank `root`."""
        self.group().broadcast(array, root)

    def abort(self, reason: str) -> None:
        """Ends the job: every wait on every rank fails with `reason`. Safe from any thread."""
        abi.world_abort(self._pointer, encode_message(reason))

    def _wait(self, call: Callable[[], Returned]) -> Returned:
        """Makes a call that waits for other ranks. Ctrl-C in it ends the job."""
        return interruptibly(call, self._interrupt)

    def _interrupt(self) -> None:
        self.abort("interrupted")
