"""The socket to the command, whose end is cli/helper/helper.cpp."""

import os
import socket
import struct
from collections.abc import Iterator


class Refusal(Exception):
    """Its message is for the user, as it is."""


class Channel:
    """A request is a line. A reply is whether it is an answer, its length, and then its bytes."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def requests(self) -> Iterator[str]:
        return (line.strip() for line in self._connection.makefile(encoding="ascii"))

    def answer(self, text: str) -> None:
        self._reply(True, text.encode(errors="surrogateescape"))

    def answer_path(self, path: str) -> None:
        self._reply(True, os.fsencode(path))

    def refuse(self, message: str) -> None:
        self._reply(False, message.encode(errors="backslashreplace"))

    def _reply(self, is_answer: bool, body: bytes) -> None:
        self._connection.sendall(struct.pack("=QQ", is_answer, len(body)) + body)
