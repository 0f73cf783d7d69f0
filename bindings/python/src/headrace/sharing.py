"""What only rank 0 has, for the other ranks: its files, and its answers to a host's questions.

Rank 0 must stay in the world until the others have what they need, which a barrier ensures.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ._abi import StrPath, abi, decode, encode, encode_message, output
from ._handle import Handle, interruptibly, make
from .errors import ArgumentError, FileError, describe
from .tensor import TensorLike, writable
from .world import World

_MOST_QUESTION_BYTES = 64 << 10


class SharedFile(NamedTuple):
    size: int
    local_path: Path | None  # Where this rank has the very same file, if it has.


class Files(Handle):
    """Rank 0's file at `path`, or the files in that folder. All ranks make it together.

    `entries` has them by name. A rank never takes a copy, or another file of that name, for one.
    """

    def __init__(self, world: World, path: StrPath | None) -> None:
        arguments = world._pointer, encode(path)
        self._held = files = world._wait(lambda: make(abi.files_free, abi.files_share, *arguments))
        self.path = Path(decode(abi.files_path(files)))
        self.entries: dict[str, SharedFile] = {}
        for index in range(abi.files_count(files)):
            local = abi.files_local_path(files, index)
            entry = SharedFile(abi.files_size(files, index), local and Path(decode(local)))
            self.entries[decode(abi.files_name(files, index))] = entry
        self._indices = {name: index for index, name in enumerate(self.entries)}

    def read_into(self, name: str, destination: TensorLike, offset: int = 0) -> None:
        """Fills contiguous CPU memory from `offset` of a file. Any thread may call it."""
        if name not in self._indices:
            raise FileError(f"rank 0 has no file {name} in {self.path}")
        tensor = writable(destination)
        size = tensor.memory().nbytes
        abi.files_read(self._pointer, self._indices[name], offset, tensor.address, size)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytearray:
        """By default, to the file's end."""
        if size is None:
            size = self.entries[name].size - offset if name in self.entries else 0
        contents = bytearray(size)
        self.read_into(name, contents, offset)
        return contents


class Service(Handle):
    """Rank 0 answers, on a thread of the host's, what the others ask. All make it together."""

    def __init__(self, world: World) -> None:
        self._held = world._wait(lambda: make(abi.service_free, abi.service_new, world._pointer))

    def ask(self, question: bytes, capacity: int) -> bytes:
        """On another rank than 0: of at most 64 KiB, for an answer of at most `capacity` bytes."""
        if capacity < 0:
            raise ArgumentError(f"an answer cannot have {capacity} bytes")
        answer, question = ctypes.create_string_buffer(capacity), bytes(question)
        arguments = self._pointer, question, len(question), answer, capacity
        length = interruptibly(lambda: output(abi.service_ask, arguments, ctypes.c_int64))
        return ctypes.string_at(answer, length)

    def serve(self, answer: Callable[[bytes], bytes]) -> None:
        """On rank 0: until `close`, or until all others have freed theirs.

        If `answer` raises, the rank that asked gets a HostError, and the job goes on.
        """
        question = ctypes.create_string_buffer(_MOST_QUESTION_BYTES)
        arguments = self._pointer, question, len(question)

        def next_length() -> int:
            return output(abi.service_next, arguments, ctypes.c_int64)

        while (length := interruptibly(next_length, self.close)) >= 0:
            try:
                given = bytes(answer(ctypes.string_at(question, length)))
            except Exception as error:  # noqa: BLE001 (The rank that asked raises it.)
                abi.service_refuse(arguments[0], encode_message(describe(error)))
            else:
                abi.service_answer(arguments[0], given, len(given))

    def close(self) -> None:
        """Ends `serve`. Safe from any thread."""
        abi.service_close(self._pointer)
