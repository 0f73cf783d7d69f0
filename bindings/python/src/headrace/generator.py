"""Generating tokens with a built-in language model."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._abi import abi, output
from ._handle import Handle, make
from .engine import Engine

if TYPE_CHECKING:
    from .models import Model


def _token_array(tokens: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(tokens))(*tokens)


class Generator(Handle):
    """What `Model.generate` gives. It keeps its model and engine from being collected.

    Taking a token is collective. Between tokens the engine is free for other runs, but training
    would leave the kept keys and values out of date.
    """

    def __init__(
        self,
        model: Model,
        engine: Engine,
        prompt: Sequence[int],
        max_new_tokens: int,
        sampling: tuple[float, float, int],
        end_tokens: Sequence[int] | None,
    ) -> None:
        """`sampling` has the temperature, top_p and the seed."""
        self._model, self._engine = model, engine
        tokens = _token_array(prompt)
        arguments = model._pointer, engine._pointer, tokens, len(tokens), max_new_tokens
        self._held = make(abi.generator_free, abi.generator_new, *arguments)
        abi.generator_set_sampling(self._pointer, *sampling)
        if end_tokens is not None:
            abi.generator_set_end_tokens(self._pointer, _token_array(end_tokens), len(end_tokens))

    def __iter__(self) -> Generator:
        return self

    def __next__(self) -> int:
        if abi.generator_is_done(self._pointer):
            raise StopIteration
        return self._engine._wait(self._compute_token)

    def _compute_token(self) -> int:
        # The call uses these without being given them, so they must outlast any `free`.
        _in_use = self._model._pointer, self._engine._pointer
        return int(output(abi.generator_next, (self._pointer,), ctypes.c_int64))
