"""Options: one space of dotted keys for code, DeepSpeed's files and the command line."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Mapping

from ._abi import StrPath, abi, decode, encode, output
from ._handle import Handle, make


def _written(value: object) -> bytes | None:
    return encode(json.dumps(value, default=os.fspath, ensure_ascii=False))


class Config(Handle):
    """Starts with gradient clipping off, unlike a DeepSpeed file. Keys may be dotted or nested."""

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self._held = make(abi.config_free, abi.config_new)
        for key, value in (settings or {}).items():
            self[key] = value

    @classmethod
    def load(cls, path: StrPath) -> Config:
        """Reads a DeepSpeed file. Keys that it omits take DeepSpeed's defaults."""
        return cls._of(make(abi.config_free, abi.config_load, encode(path)))

    @classmethod
    def parse(cls, text: str) -> Config:
        """Like `load`, from a file's text."""
        return cls._of(make(abi.config_free, abi.config_parse, encode(text)))

    def __setitem__(self, key: str, value: object) -> None:
        """None removes a key, or a whole section."""
        abi.config_set(self._pointer, encode(key), _written(value))

    def set_default(self, key: str, value: object) -> None:
        """Sets a key only if it is absent or "auto"."""
        abi.config_set_default(self._pointer, encode(key), _written(value))

    def __contains__(self, key: str) -> bool:
        """Whether the key was given a value other than "auto"."""
        return bool(abi.config_has(self._pointer, encode(key)))

    def integer(self, key: str) -> int:
        """A key's value or its default, as are those below. Booleans read as 0 or 1."""
        return output(abi.config_get_integer, (self._pointer, encode(key)), ctypes.c_int64)

    def real(self, key: str) -> float:
        return output(abi.config_get_real, (self._pointer, encode(key)), ctypes.c_double)

    def text(self, key: str) -> str:
        return output(abi.config_get_text, (self._pointer, encode(key)), ctypes.c_char_p)

    def to_json(self) -> str:
        """The keys that have been given, "auto" too, as one flat JSON object."""
        size = output(abi.config_to_json, (self._pointer, None, 0), ctypes.c_int64)
        text = ctypes.create_string_buffer(size + 1)
        output(abi.config_to_json, (self._pointer, text, len(text)), ctypes.c_int64)
        return decode(text.value)

    def resolve(self, ranks: int) -> Config:
        """A checked copy, with the stages, the replicas and the three batch sizes filled in."""
        return self._of(make(abi.config_free, abi.config_resolve, self._pointer, ranks))

    @property
    def notices(self) -> list[str]:
        """Lines to show the user once: keys that are ignored, and why."""
        count = abi.config_notice_count(self._pointer)
        return [decode(abi.config_notice(self._pointer, index)) for index in range(count)]
