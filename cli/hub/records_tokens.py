"""Turns samples into tokens and labels, with the model's tokenizer."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from records_chat import ChatTemplate, Span
from records_entry import BadRecord, DataError, check_characters
from records_fields import IGNORED, Completion, Conversation, Sample, Text, Tokens

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model*", "vocab.*", "tekken.json", "*.tiktoken")


@dataclass(frozen=True)
class Encoding:
    ids: list[int]
    offsets: list[Span]  # Empty if the tokenizer gives none.


@dataclass(frozen=True)
class Pending:
    """A sample whose texts wait to be encoded, which is faster for many at once."""

    texts: list[str]
    finish: Callable[..., Tokens]  # Takes an Encoding for each.


class Encoder:
    """Loads the tokenizer only when it is needed, since records of ids need none."""

    def __init__(self, folder: str, today: date | None) -> None:
        self._folder = folder
        self._today = today

    def prepare(self, sample: Sample) -> Pending:
        match sample:
            case Tokens():
                pending = Pending([], lambda: sample)
            case Text():
                pending = Pending([sample.text], self._finish_text)
            case Completion():
                pending = self._prepare_completion(sample)
            case Conversation():
                text, spans = self._template.render(sample)
                pending = Pending([text], lambda encoding: _label_spans(encoding, spans))
        for text in pending.texts:
            check_characters(text)
        return pending

    def encode_all(self, texts: list[str]) -> list[Encoding]:
        if not texts:
            return []
        encoded = self._tokenizer(
            texts,
            add_special_tokens=False,
            return_attention_mask=False,
            return_offsets_mapping=self._tokenizer.is_fast,
        )
        offsets = encoded.get("offset_mapping", [[]] * len(texts))
        return list(map(Encoding, encoded["input_ids"], offsets))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def begin(self, ids: list[int]) -> list[int]:
        """With what the tokenizer puts before a text, unless the text spells that out itself."""
        return ids if ids[: len(self._beginning)] == self._beginning else self._beginning + ids

    def _end(self, ids: list[int]) -> list[int]:
        end = self._tokenizer.eos_token_id
        if end is None:
            raise BadRecord(
                "it needs an end token, but the model's tokenizer_config.json has no `eos_token`"
            )
        return ids if ids[-1:] == [end] else [*ids, end]

    def _finish_text(self, text: Encoding) -> Tokens:
        ids = self._end(self.begin(text.ids))
        return Tokens(ids, ids)

    def _prepare_completion(self, sample: Completion) -> Pending:
        def finish(prompt: Encoding, whole: Encoding) -> Tokens:
            # The prompt keeps the tokens that it will have when the model is given it alone.
            if whole.ids[: len(prompt.ids)] == prompt.ids:
                answer = self._end(whole.ids[len(prompt.ids) :])
            else:
                answer = self._end(self._encode_continuation(sample.completion))
            context = self.begin(prompt.ids)
            return Tokens(context + answer, [IGNORED] * len(context) + answer)

        return Pending([sample.prompt, sample.prompt + sample.completion], finish)

    def _encode_continuation(self, text: str) -> list[int]:
        """Without the space that some tokenizers put at the start of a text."""
        anchor, anchored = self.encode("\n"), self.encode("\n" + text)
        return anchored[len(anchor) :] if anchored[: len(anchor)] == anchor else self.encode(text)

    @cached_property
    def _beginning(self) -> list[int]:
        encoded = self._tokenizer("a", return_special_tokens_mask=True)
        is_added = [*encoded["special_tokens_mask"], 0]
        return list(encoded["input_ids"][: is_added.index(0)])

    @cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer, self._today)

    @cached_property
    def _tokenizer(self) -> Any:
        # Without its files, transformers would make up a tokenizer with an empty vocabulary.
        if not any(any(Path(self._folder).glob(name)) for name in TOKENIZER_FILES):
            raise DataError(
                f"the data needs a tokenizer, but {self._folder} has none; put the model's "
                "tokenizer.json and tokenizer_config.json there, or give token ids"
            )
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
        except Exception as error:  # `tokenizers` raises nothing more particular.
            raise DataError(f"cannot load the tokenizer in {self._folder}: {error}") from error


def _label_spans(text: Encoding, spans: list[Span]) -> Tokens:
    """A token is labelled if it has any character of a span."""
    labels = [IGNORED] * len(text.ids)
    for start, end in spans:
        first = bisect_right(text.offsets, start, key=lambda offset: offset[1])
        # A tokenizer that trims offsets leaves a lone space an empty one, at its end.
        last = bisect_left(text.offsets, (end, end + 1))
        labels[first:last] = text.ids[first:last]
    return Tokens(text.ids, labels)
