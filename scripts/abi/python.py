"""The Python binding's raw layer: constants, and each function's types for ctypes."""

from .description import GENERATED, Alias, Callback, Constant, Description, Function, Type

MODULE = '''\
"""{generated}"""

import ctypes as c
from typing import Any, NamedTuple


class Function(NamedTuple):
    library: str
    returns_error: bool
    result: Any
    parameters: list[Any]


{constants}

# fmt: off
FUNCTIONS = {{
{functions}
}}
'''

SCALARS = {
    "void": "None",
    "float": "c.c_float",
    "double": "c.c_double",
    "int32_t": "c.c_int32",
    "int64_t": "c.c_int64",
    "uint32_t": "c.c_uint32",
    "uint64_t": "c.c_uint64",
    "const char*": "c.c_char_p",
}


def files(description: Description) -> dict[str, str]:
    named = SCALARS | {alias.name: SCALARS[alias.target] for alias in description.all(Alias)}
    named |= {callback.name: "c.c_void_p" for callback in description.all(Callback)}
    constants = [f"{constant.name} = {constant.value}" for constant in description.all(Constant)]
    functions = [_entry(function, named) for function in description.all(Function)]
    text = MODULE.format(
        generated=GENERATED, constants="\n".join(constants), functions="\n".join(functions)
    )
    return {"bindings/python/src/headrace/_raw.py": text}


def _entry(function: Function, named: dict[str, str]) -> str:
    returns_error = function.result == "headrace_error*"
    result = _type(function.result, named)
    parameters = ", ".join(_type(spelling, named) for spelling in function.parameters.values())
    fields = f'"{function.library}", {returns_error}, {result}, [{parameters}]'
    return f'    "{function.short_name}": Function({fields}),'


def _type(spelling: str, named: dict[str, str]) -> str:
    if spelling in named:
        return named[spelling]
    type_ = Type.of(spelling)
    return "c.c_void_p" if type_.pointers else named[type_.name]
