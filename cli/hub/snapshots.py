"""Downloads what the command needs of a repository on the hub, into huggingface_hub's cache."""

import sys
from pathlib import Path

from channel import Channel, Refusal
from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.utils import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

TOKENIZER = [
    "generation_config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "additional_chat_templates/*.jinja",
    "vocab.*",
    "merges.txt",
    "tekken.json",
    "tokenizer.model*",
    "*.tiktoken",
]
WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*.safetensors"]

# For each kind, its config and then its other files.
FILES = {
    "tokenizer": ("config.json", TOKENIZER),
    "model": ("config.json", TOKENIZER + WEIGHTS),
    "adapter": ("adapter_config.json", ["adapter_model.safetensors"]),
}


def fetch(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Without a network, this gives what the cache has."""
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except GatedRepoError as error:
        raise Refusal("it is gated; ask for access on its page, and run `hf auth login`") from error
    except RepositoryNotFoundError as error:
        raise Refusal("the hub has no such name; if it is private, run `hf auth login`") from error


def download(channel: Channel, kind: str, name: str, revision: str | None) -> None:
    """Answers with the folder twice: once it has the config, and once it has everything."""
    config, others = FILES[kind]
    wants_bars = sys.stderr.isatty() and not are_progress_bars_disabled()
    disable_progress_bars()
    folder = fetch(name, revision, [config])
    if not (folder / config).exists():
        raise Refusal(f"it has no {config}")
    channel.answer_path(str(folder))

    # They would be drawn even if nothing is left to download.
    if wants_bars and kind != "tokenizer" and not any(folder.glob("*model.safetensors")):
        enable_progress_bars()
    fetch(name, folder.name, [config, *others])
    # A folder without weights would pass for a model that is to start from random ones.
    if kind != "tokenizer" and not any(folder.glob("*.safetensors")):
        raise Refusal("it has no weights in safetensors files, or none are in the cache")
    channel.answer_path(str(folder))
