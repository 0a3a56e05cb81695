"""A raw PostgreSQL client that hides nothing and can stop at any byte.

connect() does a whole login. To go step by step, make a Client and call start_tls(),
send(), finish_login() yourself. Every read has a time limit, and raises TimeoutError.
"""

import base64
import hashlib
import hmac
import os
import select
import socket
import ssl
import struct

import wire
from wire import Message, Reply, ServerError

TIMEOUT = 20.0
AUTH_NAMES = {3: "password", 5: "md5", 10: "scram-sha-256"}


class Closed(Exception):
    """The server closed the connection."""


def tls_context(ca=None, cert=None, key=None, alpn=("postgresql",)):
    """Verifies the server's chain only when given a ca."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    if ca:
        context.load_verify_locations(ca)
    else:
        context.verify_mode = ssl.CERT_NONE
    if cert:
        context.load_cert_chain(cert, key)
    if alpn:
        context.set_alpn_protocols(list(alpn))
    return context


class Client:
    def __init__(self, port, host="127.0.0.1", source=None):
        """host may be a socket directory; source is the local address to come from."""
        self.port, self.host = port, str(host)
        if self.host.startswith("/"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(TIMEOUT)
            self.socket.connect(f"{self.host}/.s.PGSQL.{port}")
        else:
            self.socket = socket.create_connection(
                (self.host, port), TIMEOUT, (source, 0) if source else None
            )
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unread = bytearray()
        self.greeting = Reply()  # all that the server sent during the login
        self.parameters = {}  # the latest ParameterStatus values
        self.key = None  # the body of BackendKeyData
        self.status = None  # of the latest ReadyForQuery
        self.auth_method = "trust"  # what the server asked for
        self.mechanisms = []  # the SASL mechanisms that it offered

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    # Bytes and messages

    def send(self, data):
        self.socket.sendall(data)
        return self

    def read_bytes(self, count):
        while len(self.unread) < count:
            try:
                data = self.socket.recv(1 << 16)
            except (ConnectionResetError, ssl.SSLEOFError):
                data = b""
            if not data:
                raise Closed
            self.unread += data
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def read(self):
        kind, length = struct.unpack("!cI", self.read_bytes(5))
        message = Message(kind.decode("latin-1"), self.read_bytes(length - 4))
        if message.kind == "S":
            name, value = message.strings
            self.parameters[name] = value
        elif message.kind == "K":
            self.key = message.body
        elif message.kind == "Z":
            self.status = message.body.decode()
        return message

    def read_until(self, kinds="Z", count=1):
        """Read through the count-th message of one of these kinds.

        If the connection ends first, raises the server's last error, or Closed.
        """
        reply = Reply()
        try:
            while count:
                reply.append(self.read())
                count -= reply[-1].kind in kinds
        except Closed:
            Reply(reply[-1:]).check()
            raise
        return reply

    def read_to_end(self):
        """All that comes until the server closes the connection."""
        reply = Reply()
        try:
            while True:
                reply.append(self.read())
        except Closed:
            return reply

    def has_input(self, within=0.0):
        if self.unread or (isinstance(self.socket, ssl.SSLSocket) and self.socket.pending()):
            return True
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(within * 1000))

    # Statements

    def exchange(self, data, kinds="Z", count=1):
        return self.send(data).read_until(kinds, count)

    def query(self, sql):
        """The whole reply to a simple query; an SQL error is in it, not raised."""
        return self.exchange(wire.query(sql))

    def rows(self, sql):
        """Rows as tuples of str; raises ServerError."""
        return self.query(sql).check().rows

    def value(self, sql):
        ((value,),) = self.rows(sql)
        return value

    def backend_pid(self):
        return int(self.value("select pg_backend_pid()"))

    def cancel(self, tls=None, direct_tls=False):
        """Send a cancel request on a new connection, and wait until the server has closed that."""
        with Client(self.port, self.host) as other:
            if tls:
                other.start_tls(tls, direct_tls)
            other.send(wire.cancel_request(self.key)).read_to_end()

    # Leaving

    def close(self):
        """Leave without a word."""
        self.socket.close()

    def reset(self):
        """Leave with a TCP reset."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def terminate(self):
        """Leave politely, and wait until the server has closed its side."""
        self.send(wire.TERMINATE).read_to_end()
        self.close()

    # Logging in

    def start_tls(self, context=True, direct=False):
        if not direct:
            answer = self.send(wire.SSL_REQUEST).read_bytes(1)
            assert answer == b"S", f"the answer to SSLRequest was {answer!r}"
        self.socket = (tls_context() if context is True else context).wrap_socket(self.socket)
        return self

    def finish_login(self, user=None, password=None, channel_binding=None):
        """Answer the server from the startup packet on to ReadyForQuery; raises ServerError.

        channel_binding: None uses it when offered, False never does.
        """
        while self._read_greeting().kind != "Z":
            message = self.greeting[-1]
            if message.kind == "R" and (code := int.from_bytes(message.body[:4])):
                self.auth_method = AUTH_NAMES[code]
                assert password is not None, f"the server asked for {self.auth_method}"
                self._authenticate(message.body[4:], user, wire.as_bytes(password), channel_binding)
        return self

    def _read_greeting(self):
        self.greeting.append(self.read())
        return self.greeting.check()[-1]

    def _authenticate(self, challenge, user, password, channel_binding):
        if self.auth_method == "password":
            self.send(wire.frame("p", wire.cstring(password)))
        elif self.auth_method == "md5":
            secret = hashlib.md5(password + wire.as_bytes(user)).hexdigest().encode()
            self.send(
                wire.frame("p", wire.cstring("md5" + hashlib.md5(secret + challenge).hexdigest()))
            )
        else:
            self.mechanisms = [name.decode() for name in challenge.split(b"\0") if name]
            self._scram(
                password, channel_binding is not False and "SCRAM-SHA-256-PLUS" in self.mechanisms
            )

    def _scram(self, password, bound):
        """RFC 5802. The password is used as given: SASLprep is the caller's business."""
        mechanism, header, binding = "SCRAM-SHA-256", b"n,,", b""
        if bound:
            mechanism, header = "SCRAM-SHA-256-PLUS", b"p=tls-server-end-point,,"
            binding = hashlib.sha256(self.socket.getpeercert(binary_form=True)).digest()
        first = b"n=,r=" + base64.b64encode(os.urandom(18))
        self.send(
            wire.frame(
                "p",
                wire.cstring(mechanism) + struct.pack("!I", len(header + first)) + header + first,
            )
        )

        challenge = self._read_greeting().body[4:]
        offer = dict(item.split(b"=", 1) for item in challenge.split(b","))
        salted = hashlib.pbkdf2_hmac(
            "sha256", password, base64.b64decode(offer[b"s"]), int(offer[b"i"])
        )
        client_key = hmac.digest(salted, b"Client Key", "sha256")
        final = b"c=" + base64.b64encode(header + binding) + b",r=" + offer[b"r"]
        transcript = b",".join([first, challenge, final])
        signature = hmac.digest(hashlib.sha256(client_key).digest(), transcript, "sha256")
        proof = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
        self.send(wire.frame("p", final + b",p=" + base64.b64encode(proof)))

        expected = hmac.digest(hmac.digest(salted, b"Server Key", "sha256"), transcript, "sha256")
        assert self._read_greeting().body[4:] == b"v=" + base64.b64encode(expected), (
            "wrong server signature"
        )


def begin_login(
    port,
    user="app",
    database="app",
    *,
    host="127.0.0.1",
    source=None,
    tls=None,
    direct_tls=False,
    version=wire.PROTOCOL_3_0,
    startup=None,
    proxy_header=b"",
):
    """Connect and send the startup packet, but read no answer: a client that may have to wait.

    tls is True or an SSLContext; startup holds further startup parameters.
    """
    client = Client(port, host, source).send(proxy_header)
    if tls or direct_tls:
        client.start_tls(tls or True, direct_tls)
    names = {"user": user, "database": database} if database else {"user": user}
    return client.send(wire.startup(names | (startup or {}), version))


def connect(port, user="app", database="app", password=None, *, channel_binding=None, **options):
    """Log in, with begin_login()'s options; raises ServerError if refused."""
    client = begin_login(port, user, database, **options)
    try:
        return client.finish_login(user, password, channel_binding)
    except (ServerError, Closed):
        client.close()
        raise
