"""A relay between droverd and PostgreSQL: it records, holds back, changes servers or goes deaf."""

import contextlib
import fcntl
import socket
import termios
import threading

from harness import wait_for

# Loopback's packets have a TTL of 64. Unlike a socket filter, this option needs no privilege.
_IP_MINTTL = 21


def go_deaf(connection):
    """The kernel drops all that arrives for this socket, as if its host had died."""
    # It would go on repeating what it has sent, and so show that it lives.
    with contextlib.suppress(OSError, ValueError):
        wait_for(lambda: not any(fcntl.ioctl(connection, termios.TIOCOUTQ, b"0000")), "an ACK")
    connection.setsockopt(socket.IPPROTO_IP, _IP_MINTTL, 255)


class Tap:
    """Give it to droverd as its backend. `writes` holds what each read from droverd brought.

    New connections go to `target`, as they do through a name or a virtual address that moves.
    """

    host = "127.0.0.1"

    def __init__(self, postgres):
        self.writes = []
        self.target = postgres
        self._listener = socket.create_server((self.host, 0))
        self._connections = []
        self._lost = set()
        self._requests_pass, self._replies_pass = threading.Event(), threading.Event()
        self.let_pass()
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def let_pass(self, requests=True, replies=True):
        """What goes in another direction is held until a later call lets it pass."""
        gates = [(requests, self._requests_pass), (replies, self._replies_pass)]
        # Close before opening, or an answer could slip through in between.
        for is_open, gate in sorted(gates, key=lambda pair: pair[0]):
            (gate.set if is_open else gate.clear)()

    @contextlib.contextmanager
    def vanished(self):
        """No packet is answered. The connections of that time never recover."""
        go_deaf(self._listener)
        for connection in self._connections:
            with contextlib.suppress(OSError):
                go_deaf(connection)
                self._lost.add(connection)
        yield
        self._listener.setsockopt(socket.IPPROTO_IP, _IP_MINTTL, 0)

    def wait_until_closed(self):
        """Until the end of every connection has been passed on."""
        wait_for(lambda: all(each.fileno() < 0 for each in self._connections), "the tap to close")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._connections.append(near)
                threading.Thread(target=self._relay, args=[near], daemon=True).start()

    def _relay(self, near):
        target = (self.target.host, self.target.port)
        with near, contextlib.suppress(OSError), socket.create_connection(target) as far:
            replies = threading.Thread(target=self._pump, args=[far, near, None], daemon=True)
            replies.start()
            self._pump(near, far, self.writes)
            replies.join()

    def _pump(self, source, sink, record):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                (self._replies_pass if record is None else self._requests_pass).wait()
                if record is not None:
                    record.append(data)
                if sink not in self._lost:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._connections):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()
