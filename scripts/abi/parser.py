"""Reads a set of public headers, with the C preprocessor and pycparser.

It refuses what some language's foreign function interface could not take.
"""

import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from pycparser import c_ast, c_parser

from .description import (
    ENGINE_LIBRARY,
    MODELS_LIBRARY,
    AbiError,
    Alias,
    Callback,
    Constant,
    Declaration,
    Function,
    Handle,
    Type,
)
from .table import TABLE_HEADER

# They stand for others' headers, which are full of their compilers' extensions.
STUBS = Path(__file__).resolve().parent / "stubs"

# The sizes of these depend on the platform.
UNSIZED = {"short", "int", "long", "signed", "unsigned", "_Bool"}


def read_declarations(include: Path) -> list[Declaration]:
    """All that include/headrace declares, but for the table."""
    headers = sorted({path.name for path in include.glob("headrace/*.h")} - {TABLE_HEADER})
    engine_headers = {_file_of(node).name for node in _parse(include, ["headrace.h"])}
    nodes = _parse(include, headers)
    structs = {node.name for node in nodes if _is_struct_typedef(node)}

    declarations: list[Declaration] = []
    for node in nodes:
        file = _file_of(node)
        if file.is_relative_to(STUBS):
            continue
        library = ENGINE_LIBRARY if file.name in engine_headers else MODELS_LIBRARY
        declarations += _describe(node, file.name, library, structs)
    return sorted(declarations, key=lambda declaration: declaration.header)


def read_table(include: Path) -> list[str]:
    """The table's members, from headers that were installed or recorded."""
    [table] = [n for n in _parse(include, [TABLE_HEADER]) if _file_of(n).name == TABLE_HEADER]
    return [member.name for member in table.type.decls]


def _parse(include: Path, headers: Iterable[str]) -> list[c_ast.Node]:
    source = "".join(f"#include <headrace/{header}>\n" for header in headers)
    command = ["cc", "-E", "-std=c99", "-nostdinc", f"-I{STUBS}", f"-I{include}", "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AbiError(done.stderr.strip())
    try:
        return list(c_parser.CParser().parse(done.stdout).ext)
    except c_parser.ParseError as error:
        raise AbiError(f"{error}: this is not C99, or has a type that {STUBS} lacks") from None


def _file_of(node: c_ast.Node) -> Path:
    return Path(node.coord.file)


def _refusal(node: c_ast.Node, what: str) -> AbiError:
    return AbiError(f"{node.coord.file}:{node.coord.line}: the ABI cannot have {what}")


def _is_struct_typedef(node: c_ast.Node) -> bool:
    match node:
        case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Struct(decls=None))):
            return True
    return False


def _describe(
    node: c_ast.Node, header: str, library: str, structs: set[str]
) -> Iterator[Declaration]:
    match node:
        case c_ast.Decl(type=c_ast.FuncDecl() as function):
            yield Function(node.name, header, library, *_signature(function, structs))
        case c_ast.Decl(type=c_ast.Enum(name=None) as enum):
            for enumerator in enum.values.enumerators:
                yield Constant(enumerator.name, header, library, _value(enumerator))
        case c_ast.Typedef(type=c_ast.PtrDecl(type=c_ast.FuncDecl() as function)):
            yield Callback(node.name, header, library, *_signature(function, structs))
        case c_ast.Typedef() if _is_struct_typedef(node):
            yield Handle(node.name, header, library)
        case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.IdentifierType())):
            yield Alias(node.name, header, library, _spell(node.type, structs))
        case _:
            raise _refusal(node, "a variable, a body, a union, a named enum or a struct's members")


def _value(enumerator: c_ast.Enumerator) -> str:
    match enumerator.value:
        case c_ast.Constant(type="int", value=digits):
            return str(digits)
        case c_ast.UnaryOp(op="-", expr=c_ast.Constant(type="int", value=digits)):
            return f"-{digits}"
    raise _refusal(enumerator, "a constant whose value is not written as a number")


def _signature(function: c_ast.FuncDecl, structs: set[str]) -> tuple[str, dict[str, str]]:
    result = _spell(function.type, structs)
    match function.args:
        case None:
            raise _refusal(function, "() in place of (void)")
        case c_ast.ParamList(params=[c_ast.Typename() as only]):
            if _spell(only.type, structs) == "void":
                return result, {}
    if not all(isinstance(parameter, c_ast.Decl) for parameter in function.args.params):
        raise _refusal(function, "a variadic function or a parameter with no name")
    return result, {each.name: _spell(each.type, structs) for each in function.args.params}


def _spell(declarator: c_ast.Node, structs: set[str]) -> str:
    pointers = 0
    while isinstance(declarator, c_ast.PtrDecl) and not declarator.quals:
        declarator = declarator.type
        pointers += 1
    match declarator:
        case c_ast.TypeDecl(type=c_ast.IdentifierType(names=[name]), quals=[] | ["const"]):
            if name in UNSIZED:
                raise _refusal(declarator.type, f"the type {name}; use one such as int32_t")
            if name in structs and pointers == 0:
                raise _refusal(declarator.type, "a struct by value")
            return str(Type(name, bool(declarator.quals), pointers))
    raise _refusal(declarator, "a type other than a name, perhaps const, and pointers to it")
