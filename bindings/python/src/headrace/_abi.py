"""The C functions, as attributes of `abi` without their prefix. Those that fail raise."""

import ctypes
import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from . import _raw, errors
from ._native import library_path, prefer_packaged_ucx

StrPath = str | os.PathLike[str]

# These cannot wait, copy, compute or ask for memory. They keep the GIL, because taking it back from a
# busy thread costs 5 ms, and a work item makes a dozen such calls.
_INSTANT = re.compile(
    r"(error|tensor|graph|result|hold)_\w+|batch_set_(samples|tokens)|engine_(is_\w+|take_released)"
    r"|work_(?!set_output|set_input_gradient|add_\w+_gradient|output_gradient|(shard|param)\w+state|fail"
    r"|allocate_|\w+_tensors?$|check_indices|add_to_loss)\w+"
)


@cache
def _load(name: str) -> tuple[ctypes.CDLL, ctypes.PyDLL]:
    """One library twice: with calls that release the GIL, and with calls that keep it."""
    prefer_packaged_ucx()
    path = library_path(name)
    try:
        releasing = ctypes.CDLL(path)
    except OSError as error:
        advice = "install the wheel and what it links, or set HEADRACE_PREFIX"
        raise errors.UnavailableError(f"cannot load lib{name}: {error}; {advice}") from None
    get_api = releasing.headrace_get_api
    get_api.restype = ctypes.c_void_p
    if not get_api(_raw.HEADRACE_API_VERSION):
        raise errors.UnavailableError(f"{path} is older than this package")
    return releasing, ctypes.PyDLL(path)


def _raise_any(error: int | None, _function: object, _arguments: object) -> None:
    if error is None:
        return
    kind = errors.BY_CODE.get(abi.error_code(error), errors.Error)
    message, rank = decode(abi.error_message(error)), abi.error_rank(error)
    abi.error_free(error)
    raise kind(message, None if rank < 0 else rank)


class _Functions:
    """Binds each function on first use, so that the models' library loads only if it is needed."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _raw.FUNCTIONS:
            raise AttributeError(name)
        declared = _raw.FUNCTIONS[name]
        releasing, keeping = _load(declared.library)
        function = (keeping if _INSTANT.fullmatch(name) else releasing)[f"headrace_{name}"]
        function.restype = declared.result
        function.argtypes = declared.parameters
        if declared.returns_error:
            function.errcheck = _raise_any  # type: ignore[assignment]
        setattr(self, name, function)
        return function


abi = _Functions()


def encode(text: StrPath | None) -> bytes | None:
    if text is None:
        return None
    encoded = text.encode(errors="surrogateescape") if type(text) is str else os.fsencode(text)
    if 0 in encoded:
        raise errors.ArgumentError(f"{text!r} has a zero byte")
    return encoded


def encode_message(text: str) -> bytes:
    """The report of a failure must not itself fail."""
    return text.replace("\0", " ").encode(errors="replace")


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def outputs(function: Callable[..., Any], arguments: tuple[object, ...], *types: Any) -> list[Any]:
    """Calls a function whose last parameters are outputs of these types, and gives their values."""
    places = [kind() for kind in types]
    function(*arguments, *map(ctypes.byref, places))
    values = (place.value for place in places)
    return [decode(value) if isinstance(value, bytes) else value for value in values]


def output(function: Callable[..., Any], arguments: tuple[object, ...], kind: Any) -> Any:
    return outputs(function, arguments, kind)[0]


def written_line(function: Callable[..., Any], *arguments: object) -> str:
    """Calls a function that writes into a buffer."""
    buffer = ctypes.create_string_buffer(4096)
    function(*arguments, buffer, len(buffer))
    return decode(buffer.value)
