"""Rank 0's folder of a model, as another rank's loader sees it."""

import builtins
import contextlib
import fnmatch
import json
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...errors import Error, describe
from ...sharing import Files
from ...world import World
from .._tensors import bytes_of

_DESCRIPTIONS = ("config.json", "generation_config.json", "*.index*.json", "*.py")
_PIECE_BYTES = 4 << 20
_LENGTH_BYTES = 8  # Of the number that tells the length of a safetensors header.
_SECONDS_BETWEEN_SIGNS = 10


def tell(world: World, value: Any) -> Any:
    """Collective. Gives rank 0's."""
    text = bytearray(json.dumps(value).encode())
    size = torch.tensor(len(text), device="cpu")
    world.broadcast(size)
    world.broadcast(text := text.ljust(int(size))[: int(size)])
    return json.loads(text)


@contextlib.contextmanager
def keeping_others_waiting(world: World) -> Iterator[None]:
    """On rank 0, around a download that may take longer than they would wait. If it fails, they
    raise too, and the job lives, so that all can try something else.
    """
    is_done = threading.Event()

    def give_signs() -> None:
        with contextlib.suppress(Error):  # The next call repeats it.
            while not is_done.wait(_SECONDS_BETWEEN_SIGNS):
                tell(world, None)

    thread = threading.Thread(target=give_signs, name="headrace-download", daemon=True)
    thread.start()
    try:
        try:
            yield
        finally:
            is_done.set()
            thread.join()
    except Exception as error:
        kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
        tell(world, {"kind": kind.__name__, "cause": describe(error)})
        raise


def await_first_rank(world: World) -> list[str]:
    """On the other ranks. Gives the names of the files of weights, or raises as rank 0 has."""
    while (news := tell(world, None)) is None:
        pass
    if isinstance(news, dict):
        # Those of Unicode take more than a message.
        kind = ValueError if "Unicode" in news["kind"] else getattr(builtins, news["kind"])
        raise kind(f"on rank 0, {news['cause']}")
    return list(news)


def serve(world: World, weight_files: Sequence[str]) -> Files:
    """On rank 0, while every other makes a Mirror."""
    tell(world, [Path(each).name for each in weight_files])
    return Files(world, Path(weight_files[0]).absolute().parent)


@dataclass(frozen=True)
class _Unread:
    """Like a slice of safetensors, which is read when the loader indexes it."""

    files: Files
    file: str
    offset: int
    hollow: Any  # The same slice of the file that has only a header.

    def __getitem__(self, index: Any) -> torch.Tensor:
        values = torch.empty_like(self.hollow[...], device="cpu")
        self.files.read_into(self.file, bytes_of(values), self.offset)
        return values[index]


class Mirror:
    """`folder` has a link to each file that this rank sees itself, and a copy of any other. Of
    safetensors it has only the header, and `unread_tensors` stands for the rest.
    """

    def __init__(self, world: World, name: str, weight_files: list[str]) -> None:
        self._files, self._weight_files = Files(world, None), weight_files
        self._parent = tempfile.TemporaryDirectory(prefix="headrace-")
        # A model's own code is imported under its folder's name.
        self.folder = Path(self._parent.name, Path(name).resolve().name)
        self.folder.mkdir()
        self._offsets: dict[str, dict[str, int]] = {}  # By hollow file, and by tensor.
        for file, entry in self._files.entries.items():
            if file not in weight_files and not any(
                fnmatch.fnmatch(file, p) for p in _DESCRIPTIONS
            ):
                continue
            if entry.local_path is not None:
                (self.folder / file).symlink_to(entry.local_path.absolute())
            elif file.endswith(".safetensors"):
                self._copy_header(file, entry.size)
            else:
                self._copy(file, entry.size)

    def _copy(self, file: str, size: int) -> None:
        with (self.folder / file).open("wb") as copy:
            for offset in range(0, size, _PIECE_BYTES):
                copy.write(self._files.read(file, offset, min(_PIECE_BYTES, size - offset)))

    def _copy_header(self, file: str, size: int) -> None:
        length = self._files.read(file, 0, _LENGTH_BYTES)
        header = self._files.read(file, _LENGTH_BYTES, int.from_bytes(length, "little"))
        with (self.folder / file).open("wb") as copy:
            copy.write(length + header)
            copy.truncate(size)  # A hole, which takes no room.
        self._offsets[file] = {
            key: _LENGTH_BYTES + len(header) + tensor["data_offsets"][0]
            for key, tensor in json.loads(header).items()
            if key != "__metadata__"
        }

    @contextlib.contextmanager
    def unread_tensors(self) -> Iterator[dict[str, Any] | None]:
        """What the loader is to take in place of the files, unless they are whole."""
        from safetensors import safe_open

        tensors: dict[str, Any] = {}
        with contextlib.ExitStack() as stack:
            for file in self._weight_files if self._offsets else ():
                opened = stack.enter_context(safe_open(self.folder / file, framework="pt"))
                for key in opened.keys():  # noqa: SIM118 (It is no dictionary.)
                    tensors[key] = own = opened.get_slice(key)
                    if file in self._offsets:
                        tensors[key] = _Unread(self._files, file, self._offsets[file][key], own)
            yield tensors or None

    def close(self) -> None:
        self._files.free()
        self._parent.cleanup()
