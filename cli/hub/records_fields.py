"""What a record's fields mean: the kinds of record, under the names that data sets give them."""

import ast
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from records_entry import BadRecord

IGNORED = -100

# The first kind that fits is taken, since data sets often keep a `text` or a `prompt` beside the
# fields that it was made from.
KINDS = {
    "input_ids": ["input_ids"],
    "messages": ["messages"],
    "conversations": ["conversations"],
    "prompt": ["prompt", "completion"],
    "instruction": ["instruction", "output"],
    "text": ["text"],
}
WANTED_FIELDS = (
    "`text`, `messages`, `conversations`, `prompt` and `completion`, `instruction` and `output`, "
    "or `input_ids`"
)
LABEL_MASKS = ("completion_mask", "assistant_masks")
BY_TOKEN = ("labels", "attention_mask", "position_ids", "token_type_ids", *LABEL_MASKS)
FIELDS = {name for names in KINDS.values() for name in names} | {
    *BY_TOKEN,
    *("input", "system", "history", "tools", "chat_template_kwargs", "weight"),
}
# The words of bears_on_loss, in models/data/table.cpp.
BEARS_ON_LOSS = re.compile("weight|mask|label|target|pos|seg|seq|doc")

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "observation": "tool",
}

Fields = dict[str, Any]


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    labels: list[int]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Completion:
    prompt: str
    completion: str


@dataclass(frozen=True)
class Conversation:
    messages: list[Fields]
    labelled: list[int]  # Which of the messages.
    tools: list[Any] | None
    variables: Fields  # For the template.


Sample = Tokens | Text | Completion | Conversation


def field_name(name: str) -> str:
    return name.strip().lower()


def is_read(name: str) -> bool:
    return name in FIELDS or bool(BEARS_ON_LOSS.search(name))


def kind_of(names: Collection[str]) -> str | None:
    fitting = (kind for kind, needed in KINDS.items() if all(name in names for name in needed))
    return next(fitting, None)


def sample_of(record: object) -> Sample:
    fields = _fields_of(record, "it")
    if fields.get("weight", 1) not in (1, "1"):
        raise BadRecord("its `weight` would not change the loss; leave that field out")
    match kind_of(fields):
        case "input_ids":
            return _tokens(fields)
        case "messages" | "conversations" as name:
            return _conversation(fields, [], _messages(fields[name], name))
        case "prompt":
            # As in data for KTO, where it marks a completion that the model is to avoid.
            if str(fields.get("label")).strip().lower() == "false":
                raise BadRecord("its `label` is false, but it would be learned; leave it out")
            return _completion(fields)
        case "instruction":
            return _instruction(fields)
        case "text":
            return Text(_string(fields["text"], "`text`"))
    found = ", ".join(f"`{name}`" for name in list(fields)[:12])
    raise BadRecord(f"it needs {WANTED_FIELDS}, but has {found or 'no fields'}")


def list_in(value: object, name: str) -> list[Any]:
    """A table's cell holds a list as JSON, or as Python prints it."""
    parsed = _parsed(value)
    if not isinstance(parsed, list):
        raise BadRecord(f"`{name}` is {_describe(value)}, but must be a list")
    return parsed


def _parsed(value: object) -> object:
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(value)
            except (ValueError, SyntaxError, TypeError, MemoryError):
                continue
    return value


def _describe(value: object) -> str:
    shown = ascii(value)
    return shown if len(shown) <= 40 else shown[:40] + "..."


def _fields_of(value: object, what: str) -> Fields:
    """A null counts as no field, since tables export gaps so."""
    if not isinstance(value, dict):
        raise BadRecord(f"{what} is {_describe(value)}, but must be an object with named fields")
    fields: Fields = {}
    for key, field in value.items():
        name = field_name(str(key))
        if field is None:
            continue
        if name in fields:
            raise BadRecord(f"{what} has two fields called `{name}`")
        fields[name] = field
    return fields


def _string(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise BadRecord(f"{what} is {_describe(value)}, but must be a string")
    return value


def _integers(value: object, name: str) -> list[int]:
    is_mask = "mask" in name
    entries = list_in(value, name)
    for index, entry in enumerate(entries):
        is_whole = type(entry) in (int, float) and abs(entry) < 1 << 31 and entry == int(entry)
        if not (entry in (0, 1) if is_mask else is_whole):
            wanted = "0 or 1" if is_mask else "an integer of 32 bits"
            raise BadRecord(f"{name}[{index}] is {_describe(entry)}, but must be {wanted}")
    return list(map(int, entries))


def _tokens(fields: Fields) -> Tokens:
    """By the rules of models/data/json_lines.cpp."""
    ids = _integers(fields["input_ids"], "input_ids")
    given = {name: _integers(fields[name], name) for name in BY_TOKEN if name in fields}
    for name, entries in given.items():
        if len(entries) != len(ids):
            raise BadRecord(
                f"`{name}` has {len(entries)} entries and `input_ids` has {len(ids)}, but they "
                "must agree"
            )
    for name in fields.keys() - {*BY_TOKEN, "special_tokens_mask"}:
        value = _parsed(fields[name]) if BEARS_ON_LOSS.search(name) else None
        if isinstance(value, list) and value and isinstance(value[0], int | float):
            raise BadRecord(
                f"its field `{name}` seems meant to change the loss, but would not; put -100 in "
                "`labels` for the tokens to ignore, and leave that field out"
            )

    is_real = given.pop("attention_mask", [1] * len(ids))
    real = {
        name: [entry for entry, counts in zip(entries, is_real, strict=True) if counts]
        for name, entries in {"input_ids": ids, "labels": ids, **given}.items()
    }
    positions = real.get("position_ids", [])
    if positions != list(range(len(positions))) or any(real.get("token_type_ids", [])):
        raise BadRecord(
            "its `position_ids` must count from 0, and its `token_type_ids` must be 0; if it is "
            "packed, give each sequence a record of its own"
        )
    labels = real["labels"]
    for mask in filter(None, map(real.get, LABEL_MASKS)):
        labels = [label if counts else IGNORED for label, counts in zip(labels, mask, strict=True)]
    return Tokens(real["input_ids"], labels)


def _turn(role: str, content: object, name: str) -> Fields:
    return {"role": role, "content": _string(content, f"`{name}`")}


def _completion(fields: Fields) -> Completion | Conversation:
    if not any(isinstance(fields[name], list) for name in ("prompt", "completion")):
        if fields.get("system"):
            raise BadRecord("its `system` needs the chat template; give the record `messages`")
        return Completion(
            _string(fields["prompt"], "`prompt`"), _string(fields["completion"], "`completion`")
        )

    def turns(name: str, role: str) -> list[Fields]:
        value = fields[name]
        return _messages(value, name) if isinstance(value, list) else [_turn(role, value, name)]

    return _conversation(fields, turns("prompt", "user"), turns("completion", "assistant"))


def _instruction(fields: Fields) -> Conversation:
    messages = []
    for pair in list_in(fields.get("history") or [], "history"):
        if not isinstance(pair, list) or len(pair) != 2:
            raise BadRecord("each entry of `history` must be a pair of a question and its answer")
        messages += [_turn("user", pair[0], "history"), _turn("assistant", pair[1], "history")]
    parts = [_string(fields.get(name, ""), f"`{name}`") for name in ("instruction", "input")]
    messages.append({"role": "user", "content": "\n\n".join(filter(None, parts))})
    messages.append(_turn("assistant", fields["output"], "output"))
    return _conversation(fields, [], messages)


def _conversation(fields: Fields, context: list[Fields], turns: list[Fields]) -> Conversation:
    """No turn of the context is labelled."""
    messages = context + turns
    if fields.get("system"):
        system = _turn("system", fields["system"], "system")
        if not messages or messages[0]["role"] != "system":
            messages.insert(0, system)
        elif messages[0]["content"] != system["content"]:
            raise BadRecord("its `system` differs from its system message; keep one of them")
    labelled = [
        index
        for index in range(len(messages) - len(turns), len(messages))
        if messages[index]["role"] == "assistant" and messages[index].get("weight", 1)
    ]
    if not labelled:
        raise BadRecord("it has no turn of the assistant to learn from")
    variables = _parsed(fields.get("chat_template_kwargs") or {})
    if not isinstance(variables, dict):
        raise BadRecord(f"`chat_template_kwargs` is {_describe(variables)}, but must be an object")
    tools = list_in(fields.get("tools") or [], "tools")
    return Conversation(messages, labelled, tools or None, variables)


def _messages(value: object, name: str) -> list[Fields]:
    return [_message(each, f"{name}[{index}]") for index, each in enumerate(list_in(value, name))]


def _message(value: object, what: str) -> Fields:
    message = _fields_of(value, what)
    role = message.pop("role", None) or message.pop("from", None)
    if role is None:
        raise BadRecord(f"{what} has no `role`")
    if field_name(str(role)) not in ROLES:
        raise BadRecord(
            f"{what} has the role {_describe(role)}, which is not system, user, assistant or tool"
        )
    if message.get("weight", 1) not in (0, 1):
        raise BadRecord(f"the `weight` of {what} must be 0 or 1")
    content = message.pop("content" if "content" in message else "value", None)
    if content is None and not message.get("tool_calls"):
        raise BadRecord(f"{what} has no `content`")
    if isinstance(content, list):
        content = "".join(_text_part(part, what) for part in content)
    text = "" if content is None else _string(content, f"the content of {what}")
    return {"role": ROLES[field_name(role)], "content": text, **message}


def _text_part(value: object, what: str) -> str:
    part = {"text": value} if isinstance(value, str) else _fields_of(value, f"a part of {what}")
    if "text" not in part:
        raise BadRecord(
            f"{what} has a part of type {_describe(part.get('type'))}, which is no text"
        )
    return _string(part["text"], f"a part of {what}")
