"""A slow link on loopback: `link.py PORT TARGET_PORT MILLISECONDS`.

Requests are held for that long and replies not at all, so each round trip gains the delay once.
Sockets block on writes, so it suits small messages only.
"""

import contextlib
import select
import socket
import sys
import time
from collections import deque

_HOST = "127.0.0.1"


class Link:
    def __init__(self, port: int, target_port: int, delay: float) -> None:
        self._target_port, self._delay = target_port, delay
        self._listener = socket.create_server((_HOST, port), backlog=1024)
        self._poller = select.epoll()
        self._poller.register(self._listener, select.EPOLLIN)
        # By descriptor: the source, the sink, and whether what passes is held.
        self._routes: dict[int, tuple[socket.socket, socket.socket, bool]] = {}
        self._held: deque[tuple[float, socket.socket, bytes]] = deque()

    def _accept(self) -> None:
        near, _ = self._listener.accept()
        far = socket.create_connection((_HOST, self._target_port))
        for source, sink in ((near, far), (far, near)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._routes[source.fileno()] = source, sink, source is near
            self._poller.register(source, select.EPOLLIN)

    def _receive(self, descriptor: int) -> None:
        source, sink, is_held = self._routes[descriptor]
        try:
            data = source.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            # A socket closes with its last reference, once both directions have ended.
            self._poller.unregister(descriptor)
            del self._routes[descriptor]
        if is_held:
            self._held.append((time.monotonic() + self._delay, sink, data))
        else:
            self._deliver(sink, data)

    @staticmethod
    def _deliver(sink: socket.socket, data: bytes) -> None:
        with contextlib.suppress(OSError):
            if data:
                sink.sendall(data)
            else:
                sink.shutdown(socket.SHUT_WR)

    def serve(self) -> None:
        while True:
            # epoll's own timeout counts in whole milliseconds, and select's in microseconds.
            timeout = max(0, self._held[0][0] - time.monotonic()) if self._held else None
            select.select([self._poller], [], [], timeout)
            for descriptor, _ in self._poller.poll(0):
                if descriptor in self._routes:
                    self._receive(descriptor)
                else:
                    self._accept()
            while self._held and self._held[0][0] <= time.monotonic():
                self._deliver(*self._held.popleft()[1:])


if __name__ == "__main__":
    Link(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 1000).serve()
