"""What the command leaves to Hugging Face's libraries: downloading and tokenizing.

The command runs `PYTHON PROGRAM SOCKET TASK ARGUMENT...`, and reads the answers from the socket.
"""

import os
import shlex
import socket
import sys
from datetime import date

from channel import Channel, Refusal

PACKAGES = "transformers jinja2 huggingface_hub pyarrow"


def keep_libraries_light_and_quiet() -> None:
    # transformers would spend seconds on importing these, and nothing here needs them.
    for name in ("torch", "torchaudio", "torchvision", "tensorflow", "jax"):
        sys.modules[name] = None  # type: ignore[assignment]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Standard output is for the command's results.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def download(channel: Channel, kind: str, name: str, revision: str) -> None:
    import snapshots

    snapshots.download(channel, kind, name, revision or None)


def tokenize(channel: Channel, model: str, data: str, data_format: str, out: str, day: str) -> None:
    import records

    try:
        records.tokenize(
            model, data, data_format or None, out, date.fromisoformat(day) if day else None
        )
    except records.DataError as error:
        raise Refusal(str(error)) from error
    channel.answer("")


def converse(channel: Channel, model: str, style: str, prompt: str) -> None:
    import prompts

    prompts.converse(channel, model, prompt, is_raw=style == "raw")


def explain(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    cause = " ".join(str(error).split())
    if isinstance(error, ImportError):
        return (
            f"Python lacks a package ({cause}); run `{shlex.quote(sys.executable)} -m pip install "
            f"{PACKAGES}`, or set HEADRACE_PYTHON to a Python that has those, as one with "
            "headrace[hub] does"
        )
    return f"{type(error).__name__}: {cause}"


def main() -> None:
    descriptor, task, *arguments = sys.argv[1:]
    channel = Channel(socket.socket(fileno=int(descriptor)))
    keep_libraries_light_and_quiet()
    try:
        if task == "download":
            download(channel, *arguments)
        elif task == "tokenize":
            tokenize(channel, *arguments)
        else:
            converse(channel, *arguments)
    except Exception as error:  # noqa: BLE001 - The libraries raise all kinds.
        channel.refuse(explain(error))


if __name__ == "__main__":
    main()
