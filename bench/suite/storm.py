"""Many clients log in at once, while a few that are connected already go on asking."""

import multiprocessing
import os
import selectors
import socket
import ssl
import struct
import threading
import time
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from harness import HarnessError

from .client import SSL_REQUEST, Client, ServerError, message, startup_packet, tls_context
from .loads import Load, Sample, Trial, percentile
from .scram import SASL, SASL_CONTINUE, Scram
from .testbed import DATABASE, PASSWORD, USER

_LONGEST_STORM = 120
_PAUSE = 0.005  # Between two queries of a connected client.

# It yields what it has to send, and is given what has arrived.
Exchange = Generator[bytes, bytes, None]


def _log_in() -> Exchange:
    """Makes its ClientHello first, so that the server gets those as fast as they can be sent."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = tls_context().wrap_bio(incoming, outgoing)
    scram, unread, request = Scram(PASSWORD), b"", startup_packet(USER, DATABASE)
    has_asked = False
    while True:
        try:
            request = request[tls.write(request) :] if request else b""
            unread += tls.read(1 << 16)
        except ssl.SSLWantReadError:
            if not has_asked and (yield SSL_REQUEST) != b"S":
                raise HarnessError("the request for TLS was refused") from None
            has_asked = True
            incoming.write((yield outgoing.read()))
        while len(unread) >= 5 and len(unread) > (size := int.from_bytes(unread[1:5])):
            kind, body, unread = unread[:1], unread[5 : size + 1], unread[size + 1 :]
            if kind == b"Z":
                return
            if kind == b"E":
                raise HarnessError(str(ServerError(body)))
            if kind == b"R" and body[:4] == struct.pack("!i", SASL):
                request = message(b"p", scram.begin())
            elif kind == b"R" and body[:4] == struct.pack("!i", SASL_CONTINUE):
                request = message(b"p", scram.prove(body[4:]))


def _storm(port: int, count: int) -> tuple[float, float]:
    """When the first connection was begun, and when the last client was in."""
    os.nice(5)  # Where cores are few, this must not be what delays the connected clients.
    logins = [_log_in() for _ in range(count)]
    openings = [next(login) for login in logins]
    with ExitStack() as sockets, selectors.DefaultSelector() as waiting:
        began = time.monotonic()
        for login, opening in zip(logins, openings, strict=True):
            line = sockets.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            line.sendall(opening)
            waiting.register(line, selectors.EVENT_READ, (line, login))
        while waiting.get_map():
            if time.monotonic() - began > _LONGEST_STORM:
                raise HarnessError(f"{len(waiting.get_map())} clients never got in")
            for key, _ in waiting.select(1):
                line, login = key.data
                if not (arrived := line.recv(1 << 16)):
                    raise HarnessError("a connection was closed during its login")
                try:
                    line.sendall(login.send(arrived))
                except StopIteration:
                    waiting.unregister(line)
        ended = time.monotonic()
    return began, ended


@dataclass(frozen=True)
class Storm(Load):
    """The latencies are those of the connected clients, for as long as the storm lasts."""

    connected: int

    def measure(self, trial: Trial) -> Sample:
        port, over = trial.endpoint.port, threading.Event()

        def keep_asking(client: Client) -> list[tuple[float, float]]:
            spans = []
            while not over.wait(_PAUSE):
                asked = time.monotonic()
                client.query("SELECT 1")
                spans.append((asked, time.monotonic()))
            return spans

        with ExitStack() as stack:
            crowd = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
            crowd.submit(_storm, port, self.connected).result()  # Forks while there are no threads.
            clients = [
                stack.enter_context(
                    Client(port, USER, DATABASE, timeout=60, password=PASSWORD, tls=True)
                )
                for _ in range(self.connected)
            ]
            threads = stack.enter_context(ThreadPoolExecutor(self.connected))
            stack.callback(over.set)
            asking = threads.map(keep_asking, clients)
            began, ended = crowd.submit(_storm, port, trial.clients).result()
            over.set()
            spans = [span for each in asking for span in each]
        waits = [end - start for start, end in spans if end > began and start < ended]
        # A stall would count once, although it has also held up each query that was due meanwhile.
        took = sorted(
            (wait - missed * _PAUSE) * 1000
            for wait in waits
            for missed in range(int(wait / _PAUSE) + 1)
        )
        return {
            "all_in_s": ended - began,
            "p50_ms": percentile(took, 0.5),
            "p99_ms": percentile(took, 0.99),
            "max_ms": took[-1],
        }
