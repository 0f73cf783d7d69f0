"""Tokenizes plain text in pieces, to the tokens that the whole would give."""

from collections.abc import Iterator
from typing import TextIO

from records_entry import LONGEST_RECORD, DataError, blame, check_characters
from records_tokens import Encoder

PIECE = 1 << 16
# How far to either side a tokenizer is taken to look.
CONTEXT = 256
MOST_TRIES = 256


def encode_stream(text: TextIO, path: str, encoder: Encoder) -> Iterator[list[int]]:
    """A piece is encoded behind the end of the last, since a text's start is encoded otherwise."""
    context, waiting = "", ""
    for block in _checked_blocks(text, path):
        waiting += block
        if cut := _find_cut(waiting, encoder):
            yield _encode_behind(context, waiting[:cut], encoder)
            context, waiting = waiting[cut - CONTEXT : cut], waiting[cut:]
        elif len(waiting) > LONGEST_RECORD:
            raise DataError(f"{path} has a word of over {LONGEST_RECORD >> 20} million characters")
    yield _encode_behind(context, waiting, encoder)


def _checked_blocks(text: TextIO, path: str) -> Iterator[str]:
    number = 1
    while block := text.read(PIECE):
        if not block.isascii():
            for offset, line in enumerate(block.split("\n")):
                with blame(f"{path}, line {number + offset}"):
                    check_characters(line)
        number += block.count("\n")
        yield block


def _encode_behind(context: str, piece: str, encoder: Encoder) -> list[int]:
    if not context:
        return encoder.begin(encoder.encode(piece))
    return encoder.encode(context + piece)[len(encoder.encode(context)) :]


def _find_cut(text: str, encoder: Encoder) -> int | None:
    """A place near the end where a word ends, and what follows changes no token before it."""
    last = len(text) - CONTEXT
    places = range(last, max(last - PIECE, CONTEXT), -1)
    word_ends = (cut for cut in places if text[cut - 1].isalnum() and not text[cut].isalnum())
    for cut, _ in zip(word_ends, range(MOST_TRIES), strict=False):
        before = encoder.encode(text[cut - CONTEXT : cut])
        if encoder.encode(text[cut - CONTEXT : cut + CONTEXT])[: len(before)] == before:
            return cut
    return None
