"""A small PostgreSQL client for loopback, which can also send half a message."""

import contextlib
import functools
import socket
import ssl
import struct
from collections.abc import Mapping, Sequence

from .scram import SASL, SASL_CONTINUE, SASL_FINAL, Scram

Rows = list[list[str | None]]
SYNC = b"S\0\0\0\4"
SSL_REQUEST = struct.pack("!ihh", 8, 1234, 5679)
_CANCEL_REQUEST = struct.pack("!hh", 1234, 5678)


class ServerError(Exception):
    def __init__(self, body: bytes) -> None:
        fields = {part[:1]: part[1:] for part in body.decode(errors="replace").split("\0")}
        self.sqlstate = fields.get("C", "")
        self.fatal = fields.get("S") in ("FATAL", "PANIC")
        super().__init__(f"{fields.get('S')} {self.sqlstate}: {fields.get('M')}")


class ProtocolError(Exception):
    """The server sent what no PostgreSQL would."""


def message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!i", len(body) + 4) + body


def _strings(*texts: str) -> bytes:
    return b"".join(text.encode() + b"\0" for text in texts)


def startup_packet(user: str, database: str, settings: Mapping[str, str] | None = None) -> bytes:
    pairs = {"user": user, "database": database, **(settings or {})}
    words = [word for pair in pairs.items() for word in pair]
    return message(b"", b"\0\3\0\0" + _strings(*words, ""))


def simple_query(sql: str) -> bytes:
    return message(b"Q", _strings(sql))


def parse(name: str, sql: str) -> bytes:
    return message(b"P", _strings(name, sql) + b"\0\0")


def bind_and_execute(name: str, values: Sequence[object]) -> bytes:
    texts = [str(value).encode() for value in values]
    parameters = b"".join(struct.pack("!i", len(text)) + text for text in texts)
    bind = _strings("", name) + struct.pack("!hh", 0, len(texts)) + parameters + b"\0\0"
    return message(b"B", bind) + message(b"E", _strings("") + b"\0\0\0\0")


def _decode_row(body: bytes) -> list[str | None]:
    row: list[str | None] = []
    at = 2
    while at < len(body):
        (size,) = struct.unpack_from("!i", body, at)
        at += 4 + max(size, 0)
        row.append(None if size < 0 else body[at - size : at].decode(errors="replace"))
    return row


@functools.cache
def tls_context() -> ssl.SSLContext:
    """The server is our own, on loopback, so its certificate is not checked."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


class Client:
    """Raises ServerError, ProtocolError, or OSError (TimeoutError after `timeout` of silence)."""

    def __init__(
        self,
        port: int,
        user: str,
        database: str,
        *,
        timeout: float,
        settings: Mapping[str, str] | None = None,
        password: str = "",
        tls: bool = False,
    ) -> None:
        self.status = ""  # From the last ReadyForQuery: I, T or E.
        self.notifications: list[str] = []  # The payloads.
        self._address = "127.0.0.1", port
        self._cancel_key = b""
        self._scram = Scram(password)
        self.socket = socket.create_connection(self._address, timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self.socket.makefile("rb")
        try:
            if tls:
                self._start_tls()
            self.exchange(startup_packet(user, database, settings))
        except BaseException:
            self.vanish()
            raise

    def _start_tls(self) -> None:
        self.socket.sendall(SSL_REQUEST)
        answer = self._read(1)
        if answer == b"E":
            raise ServerError(self._input.read()[4:])
        if answer != b"S":
            raise ProtocolError(f"the request for TLS was answered with {answer!r}")
        self._input.close()
        self.socket = tls_context().wrap_socket(self.socket)
        self._input = self.socket.makefile("rb")

    def _authenticate(self, code: int, data: bytes) -> None:
        if code == SASL:
            self.socket.sendall(message(b"p", self._scram.begin()))
        elif code == SASL_CONTINUE:
            self.socket.sendall(message(b"p", self._scram.prove(data)))
        elif code and (code, data) != (SASL_FINAL, self._scram.server_proof):
            raise ProtocolError(f"the login message {code}, {data!r}")

    def _read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise ConnectionResetError("the server closed the connection")
        return data

    def reply(self) -> Rows:
        """The rows up to the next ReadyForQuery."""
        rows, error = [], None
        while True:
            kind, size = struct.unpack("!ci", self._read(5))
            if kind not in b"123ACDEGIKNRSTZnt" or not 4 <= size < 1 << 24:
                raise ProtocolError(f"a message of type {kind!r} and size {size}")
            body = self._read(size - 4)
            if kind == b"D":
                rows.append(_decode_row(body))
            elif kind == b"R":
                self._authenticate(int.from_bytes(body[:4]), body[4:])
            elif kind == b"A":
                self.notifications.append(body[4:].split(b"\0")[1].decode())
            elif kind == b"K":
                self._cancel_key = body
            elif kind == b"E":
                error = ServerError(body)
                if error.fatal:
                    raise error
            elif kind == b"Z":
                self.status = body.decode()
                if error:
                    raise error
                return rows

    def exchange(self, request: bytes) -> Rows:
        self.socket.sendall(request)
        return self.reply()

    def query(self, sql: str) -> Rows:
        return self.exchange(simple_query(sql))

    def cancel(self) -> None:
        """Returns once the server has dealt with the request."""
        with socket.create_connection(self._address, self.socket.gettimeout()) as line:
            line.sendall(message(b"", _CANCEL_REQUEST + self._cancel_key))
            line.recv(1)

    def vanish(self) -> None:
        """Close without saying goodbye."""
        self._input.close()
        self.socket.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.sendall(message(b"X", b""))
        self.vanish()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
