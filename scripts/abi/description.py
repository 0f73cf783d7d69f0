"""What the public headers declare, and its form in JSON."""

import json
from dataclasses import asdict, dataclass
from typing import TypeVar

ENGINE_LIBRARY = "headrace"
MODELS_LIBRARY = "headrace-models"

GENERATED = "Generated from include/headrace by scripts/generate-abi. Do not edit."


class AbiError(Exception):
    """The headers have something that cannot be described or generated."""


@dataclass(frozen=True)
class Type:
    """A named type behind any number of pointers. Only the named type can be const."""

    name: str
    is_const: bool
    pointers: int

    @staticmethod
    def of(spelling: str) -> "Type":
        name = spelling.removeprefix("const ").rstrip("*")
        return Type(name, spelling.startswith("const "), spelling.count("*"))

    def __str__(self) -> str:
        return ("const " if self.is_const else "") + self.name + "*" * self.pointers


@dataclass(frozen=True)
class Declaration:
    """Its types are spelled as `Type` prints them."""

    name: str
    header: str
    library: str


@dataclass(frozen=True)
class Handle(Declaration):
    """A struct whose members only the library knows."""


@dataclass(frozen=True)
class Alias(Declaration):
    """Another name for a number's type."""

    target: str


@dataclass(frozen=True)
class Constant(Declaration):
    value: str  # As written: in Julia, a hexadecimal number has another type than a decimal one.


@dataclass(frozen=True)
class Signature(Declaration):
    result: str
    parameters: dict[str, str]  # Each one's type, in order.

    def as_c_pointer(self, name: str) -> str:
        """Declares `name` as a pointer to such a function."""
        parameters = ", ".join(f"{type_} {name}" for name, type_ in self.parameters.items())
        return f"{self.result} (*{name})({parameters or 'void'})"


@dataclass(frozen=True)
class Callback(Signature):
    """The type of a pointer to a host's function."""


@dataclass(frozen=True)
class Function(Signature):
    @property
    def short_name(self) -> str:
        return self.name.removeprefix("headrace_")


KINDS: dict[str, type[Declaration]] = {
    kind.__name__.lower(): kind for kind in (Handle, Alias, Constant, Callback, Function)
}

Kind = TypeVar("Kind", bound=Declaration)


@dataclass(frozen=True)
class Description:
    declarations: list[Declaration]  # By the header's name, and then as in the header.
    table: list[str]  # The members of headrace_get_api's table, in order.

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [declaration for declaration in self.declarations if isinstance(declaration, kind)]

    def to_json(self) -> str:
        """With a line for each item, so that changes read and merge well."""
        rows = [{"kind": type(item).__name__.lower(), **asdict(item)} for item in self.declarations]
        declarations = ",\n".join(f"    {json.dumps(row)}" for row in rows)
        table = ",\n".join(f"    {json.dumps(member)}" for member in self.table)
        return (
            f'{{\n  "comment": "{GENERATED}",\n'
            f'  "declarations": [\n{declarations}\n  ],\n'
            f'  "table": [\n{table}\n  ]\n}}\n'
        )

    @staticmethod
    def from_json(text: str) -> "Description":
        stored = json.loads(text)
        declarations = [KINDS[row.pop("kind")](**row) for row in stored["declarations"]]
        return Description(declarations, stored["table"])
