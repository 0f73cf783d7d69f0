#!/usr/bin/env python3
"""Turns UTF-8 text into tokens for `headrace train --data`: a .bin of uint16, or a .npy.

Needs `pip install tokenizers`.
"""

import argparse
import struct
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer

PIECE_CHARACTERS = 1 << 16
NPY_HEADER_BYTES = 128


def load_tokenizer(name: str) -> Tokenizer:
    path = Path(name) / "tokenizer.json" if Path(name).is_dir() else Path(name)
    try:
        return Tokenizer.from_file(str(path)) if path.exists() else Tokenizer.from_pretrained(name)
    except Exception as error:  # The package raises nothing more particular.
        raise SystemExit(f"cannot load the tokenizer {name}: {error}") from error


def check_is_text(text: Path) -> None:
    """Each of these would pass for UTF-8."""
    with text.open("rb") as file:
        head = file.read(4096)
    if head.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer; fetch the file with `git lfs pull`")
    if head.count(0) * 100 > len(head):
        raise ValueError("it is binary, or UTF-16 or UTF-32 text; save it as UTF-8")
    if text.suffix.lower() in (".json", ".jsonl", ".ndjson", ".csv", ".tsv"):
        raise ValueError("it holds records; write their text to a plain file")


def npy_header(width: int, count: int) -> bytes:
    start = b"\x93NUMPY\x01\x00" + struct.pack("<H", NPY_HEADER_BYTES - 10)
    array = {"descr": f"<u{width}", "fortran_order": False, "shape": (count,)}
    return (start + repr(array).encode()).ljust(NPY_HEADER_BYTES - 1) + b"\n"


def write_tokens(tokenizer: Tokenizer, text: Path, out: Path, width: int, is_npy: bool) -> int:
    count, code = 0, {2: "H", 4: "I"}[width]
    with out.open("wb") as file:
        file.seek(NPY_HEADER_BYTES if is_npy else 0)
        for piece in pieces(text):
            ids = tokenizer.encode(piece, add_special_tokens=False).ids
            file.write(struct.pack(f"<{len(ids)}{code}", *ids))
            count += len(ids)
        if is_npy:
            file.seek(0)
            file.write(npy_header(width, count))
    return count


def pieces(text: Path) -> Iterator[str]:
    """Keeps memory flat. Cuts after the last word of a line, where a token ends anyway."""
    with text.open(encoding="utf-8-sig", newline="") as lines:
        piece = ""
        for line in lines:
            piece += line
            if len(piece) >= PIECE_CHARACTERS and line.strip():
                words = piece.rstrip()
                yield words
                piece = piece[len(words) :]
        yield piece


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("out", type=Path, help="a name that ends in .bin or .npy")
    parser.add_argument(
        "--tokenizer",
        default="openai-community/gpt2",
        help="a tokenizer.json, a folder that has one, or a name on the Hugging Face hub",
    )
    options = parser.parse_args()
    is_npy = options.out.suffix == ".npy"
    if not is_npy and options.out.suffix != ".bin":
        parser.error("the name of the token file must end in .bin or .npy")
    tokenizer = load_tokenizer(options.tokenizer)
    vocabulary = tokenizer.get_vocab_size()
    width = 2 if vocabulary <= 1 << 16 else 4
    if width > 2 and not is_npy:
        parser.error(f"a vocabulary of {vocabulary} does not fit in uint16; write a .npy file")
    tokenizer.no_truncation()
    tokenizer.no_padding()

    partial = options.out.with_suffix(".partial")
    try:
        check_is_text(options.text)
        count = write_tokens(tokenizer, options.text, partial, width, is_npy)
        partial.replace(options.out)
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot turn {options.text} into {options.out}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)
    print(f"wrote {count} tokens to {options.out}")


if __name__ == "__main__":
    main()
