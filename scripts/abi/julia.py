"""The declarations that the module LibHeadrace includes."""

from .description import (
    GENERATED,
    AbiError,
    Alias,
    Callback,
    Constant,
    Declaration,
    Description,
    Function,
    Handle,
    Type,
)

SCALARS = {
    "void": "Cvoid",
    "char": "UInt8",
    "float": "Float32",
    "double": "Float64",
    "int32_t": "Int32",
    "int64_t": "Int64",
    "uint32_t": "UInt32",
    "uint64_t": "UInt64",
}

# Those that are likely names for a C parameter.
KEYWORDS = {"begin", "end", "export", "function", "global", "import", "local", "module"}


def files(description: Description) -> dict[str, str]:
    types, functions = [f"# {GENERATED}"], [f"# {GENERATED}"]
    for declaration in description.declarations:
        lines = functions if isinstance(declaration, Function) else types
        lines.append(_line(declaration))
    return {
        "bindings/julia/src/abi/types.jl": "\n".join(types) + "\n",
        "bindings/julia/src/abi/functions.jl": "\n".join(functions) + "\n",
    }


def _line(declaration: Declaration) -> str:
    match declaration:
        case Handle(name=name):
            return f"abstract type {name} end"
        case Alias(name=name, target=target):
            return f"const {name} = {_type(target)}"
        case Constant(name=name, value=value):
            return f"const {name} = {value}"
        case Callback(name=name):
            return f"const {name} = Ptr{{Cvoid}} # typedef {declaration.as_c_pointer(name)}"
        case Function(name=name, result=result):
            library = "lib" + declaration.library.replace("-", "_")
            return f"@declare {library} {name}({_parameters(declaration)})::{_type(result)}"
    raise AbiError(f"Julia has no form for {declaration}")


def _parameters(function: Function) -> str:
    return ", ".join(
        f"{name}{'_' if name in KEYWORDS else ''}::{_type(spelling)}"
        for name, spelling in function.parameters.items()
    )


def _type(spelling: str) -> str:
    type_ = Type.of(spelling)
    name, pointers = SCALARS.get(type_.name, type_.name), type_.pointers
    if spelling.startswith("const char*"):
        name, pointers = "Cstring", pointers - 1
    return "Ptr{" * pointers + name + "}" * pointers
