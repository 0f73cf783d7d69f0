"""Renders a conversation by the model's chat template, and finds the assistant's turns in it."""

import json
import re
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from records_entry import BadRecord, check_characters
from records_fields import Conversation, Fields

Span = tuple[int, int]

# Rendering every beginning of a conversation takes the square of its length.
MANY_MESSAGES = 64
READS_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
QUESTION = {"role": "user", "content": "Zquestion"}
ANSWER = {"role": "assistant", "content": "Zanswer"}


@dataclass(frozen=True)
class Delimiters:
    """What the template puts around an answer."""

    prompt: str  # From the end of a question to the end of the generation prompt.
    opening: str  # As much of that as an earlier turn keeps.
    ending: str  # After the last answer.
    closing: str  # As much of that as an earlier turn keeps.


class ChatTemplate:
    def __init__(self, tokenizer: Any, today: date | None) -> None:
        if not tokenizer.chat_template:
            raise BadRecord(
                "it is a conversation, but the model has no chat template; use a model that has "
                "one, put a chat_template.jinja in its folder, or give `prompt` and `completion`"
            )
        if not tokenizer.is_fast:
            raise BadRecord("it is a conversation, which needs a model with a tokenizer.json")
        if today:
            tokenizer.chat_template = _on_day(tokenizer.chat_template, today)
        self._tokenizer = tokenizer
        self._delimiters = lru_cache(maxsize=16)(self._find_delimiters)

    def render(self, chat: Conversation) -> tuple[str, list[Span]]:
        """The text, and the characters of it that each labelled turn adds."""
        self._refuse_what_would_be_lost(chat)
        text = self._render(chat, chat.messages)
        self._refuse_lost_messages(chat, text)
        self._refuse_escaped_tokens(chat, text)
        finders = [self._spans_by_beginnings, self._spans_by_delimiters]
        if len(chat.messages) > MANY_MESSAGES:
            finders.reverse()
        for find in finders:
            try:
                spans = find(chat, text)
            except BadRecord:  # A template may refuse a part of a conversation.
                continue
            if spans and all(start < end for start, end in spans):
                return text, spans
        raise BadRecord(
            "cannot tell which tokens are the assistant's, since the chat template does not render "
            "its turns as continuations of the generation prompt; put another chat_template.jinja "
            "in the model's folder, or give `input_ids` and `labels`"
        )

    def _refuse_what_would_be_lost(self, chat: Conversation) -> None:
        has_calls = any(message.get("tool_calls") for message in chat.messages)
        for name, is_given in (("tools", chat.tools), ("tool_calls", has_calls)):
            if is_given and name not in str(self._tokenizer.chat_template):
                raise BadRecord(f"the model's chat template would leave out its `{name}`")

    def _refuse_lost_messages(self, chat: Conversation, text: str) -> None:
        """Many templates pass over a role that they do not know. Mistral's keeps a system message
        only while the last word is the user's."""
        last_of_role = {message["role"]: index for index, message in enumerate(chat.messages)}
        for role, index in last_of_role.items():
            if role == "assistant" or chat.messages[index]["content"].strip() in text:
                continue
            # It may only have been escaped.
            marked = [*chat.messages]
            marked[index] = {**marked[index], "content": QUESTION["content"]}
            if QUESTION["content"] not in self._render(chat, marked):
                raise BadRecord(
                    f"the model's chat template would leave out its {role} message; move that "
                    "text into a message of another role, such as the user's"
                )

    def _refuse_escaped_tokens(self, chat: Conversation, text: str) -> None:
        """Some tokenizers read a control token in a message as text, which rendering loses."""
        if getattr(self._tokenizer, "sanitize_control_tokens", False):
            check_characters(text)
            ids = self._tokenizer.apply_chat_template(
                chat.messages, tools=chat.tools, return_dict=False, **chat.variables
            )
            if ids != self._tokenizer.encode(text, add_special_tokens=False):
                raise BadRecord(
                    "a message spells one of the model's control tokens; take that out, or give "
                    "`input_ids` and `labels`"
                )

    def _render(self, chat: Conversation, messages: list[Fields], prompts: bool = False) -> str:
        try:
            # As a batch of one, since an empty conversation is refused otherwise.
            (text,) = self._tokenizer.apply_chat_template(
                [messages],
                tools=chat.tools,
                add_generation_prompt=prompts,
                tokenize=False,
                **chat.variables,
            )
        except ImportError:
            raise
        except Exception as error:  # A template can raise anything.
            raise BadRecord(f"the model's chat template refuses it: {error}") from error
        return str(text)

    def _spans_by_beginnings(self, chat: Conversation, text: str) -> list[Span] | None:
        """For a template that only ever appends."""
        spans = []
        for index in chat.labelled:
            before = self._render(chat, chat.messages[:index], prompts=True)
            is_last = index + 1 == len(chat.messages)
            through = text if is_last else self._render(chat, chat.messages[: index + 1])
            if not (through.startswith(before) and text.startswith(through)):
                return None
            spans.append((len(before), len(through)))
        return spans

    def _spans_by_delimiters(self, chat: Conversation, text: str) -> list[Span] | None:
        """For one that rewrites earlier turns, as Qwen3's does when it drops their thinking."""
        marks = self._delimiters(json.dumps(chat.variables, default=str))
        if not (marks.opening.strip() and marks.closing.strip()):
            return None
        turns = [index for index, each in enumerate(chat.messages) if each["role"] == "assistant"]
        openings = [found.start() for found in re.finditer(re.escape(marks.opening), text)]
        if len(openings) != len(turns):
            return None
        opening_of = dict(zip(turns, openings, strict=True))
        spans = []
        for index in chat.labelled:
            is_last = index + 1 == len(chat.messages)
            is_prompted = text.startswith(marks.prompt, opening_of[index])
            start = opening_of[index] + len(marks.prompt if is_prompted else marks.opening)
            if is_last and is_prompted:
                spans.append((start, len(text)))
                continue
            close = text.find(marks.closing, start)
            if is_last or close < 0 or not self._closes_plainly(chat, index, marks):
                return None
            spans.append((start, close + len(marks.closing)))
        return spans

    def _closes_plainly(self, chat: Conversation, index: int, marks: Delimiters) -> bool:
        """Whether the first closing after the turn's start is its own."""
        message = chat.messages[index]
        closing = marks.closing.strip()
        if closing in message["content"] or closing in str(message):
            return False
        if not message.get("tool_calls"):
            return True
        return self._render(chat, chat.messages[: index + 1]).endswith(marks.ending)

    def _find_delimiters(self, variables: str) -> Delimiters:
        chat = Conversation([], [], None, json.loads(variables))
        history = self._render(chat, [QUESTION, ANSWER, QUESTION], prompts=True)
        prompt = _after(QUESTION, self._render(chat, [QUESTION], prompts=True))
        ending = _after(ANSWER, self._render(chat, [QUESTION, ANSWER]))
        # Whole tokens, since the next turn's first may begin as the end of a text does.
        shared = len(commonprefix([ending, _after(ANSWER, history)]))
        encoded = self._tokenizer(ending, add_special_tokens=False, return_offsets_mapping=True)
        close = max((end for _, end in encoded["offset_mapping"] if end <= shared), default=0)
        opening = commonprefix([prompt, _after(QUESTION, history)])
        return Delimiters(prompt, opening, ending, ending[:close])


def _on_day(template: Any, day: date) -> Any:
    """With the date written in, since a job that is resumed later must get the same tokens."""
    if isinstance(template, dict):
        return {name: _on_day(each, day) for name, each in template.items()}
    return READS_CLOCK.sub(lambda call: repr(day.strftime(call[2])), template)


def _after(message: dict[str, str], text: str) -> str:
    return text.partition(message["content"])[2]
