"""Secrets in their stored forms, and a PostgreSQL that requires them."""

import base64
import contextlib
import hashlib
import hmac
import socketserver
import threading

import pytest
import wire
from client import TIMEOUT
from servers import Database

PASSWORD = "pa:ss #1"
AES_KEY = "drover key\n"
AES_SECRET = "AESJpJ6aPr/3t2QQBszqiq6CQ=="  # pg_enc's output for that password and key
SCRAM = "scram-sha-256"
BACKEND_METHODS = ("trust", "password", "md5", SCRAM)


def md5_hash(user, password=PASSWORD):
    return "md5" + hashlib.md5((password + user).encode()).hexdigest()


def verifier(password=PASSWORD, salt=b"16 bytes of salt", iterations=4096):
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, iterations)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    parts = [base64.b64encode(part).decode() for part in (salt, stored_key, server_key)]
    return "SCRAM-SHA-256${}:{}${}:{}".format(iterations, *parts)


def passwd(**secrets):
    """The file pool_passwd, for drover(files=)."""
    escaped = {user: secret.replace(":", "\\:") for user, secret in secrets.items()}
    return {"pool_passwd": "".join(f"{user}:{secret}\n" for user, secret in escaped.items())}


def rules(*lines, **secrets):
    """The settings and files of a droverd with these hba lines and secrets."""
    files = {"pool_hba.conf": "\n".join(lines)} | passwd(**secrets)
    return {"enable_pool_hba": True, "files": files}


def by(method, **secrets):
    """The same, with one method for all TCP clients; "off" turns hba off."""
    if method == "off":
        return {"files": passwd(**secrets)}
    return rules(f"host all all all {method}", **secrets)


class Guarded(Database):
    """Asks each role for the method that add_role() gave it, and all others for SCRAM."""

    def __init__(self, **options):
        lines = [f"host all +by_{method} all {method}" for method in BACKEND_METHODS]
        lines.append(f"host all all all {SCRAM}")
        super().__init__({"log_connections": True}, hba=lines, **options)
        self.sql(*(f'create role "by_{method}"' for method in BACKEND_METHODS))

    def add_role(self, user, method=SCRAM, secret=None, more=""):
        secret = secret or (md5_hash(user) if method == "md5" else verifier())
        self.ask(f'create role "{user}" login password \'{secret}\' in role "by_{method}" {more}')
        return user


def visit(server, user, password=PASSWORD, database="app", **options):
    """Log in, see that the backend is this user's, and leave. Returns the closed client."""
    with server.connect(user, database, password, **options) as client:
        client.user, client.backend = client.rows("select session_user, pg_backend_pid()")[0]
        assert client.user == user
        client.terminate()
    return client


def refusal(server, user, password=PASSWORD, **options):
    """The error with which a login must fail."""
    with pytest.raises(wire.ServerError) as caught:
        server.connect(user, "app", password, **options)
    assert caught.value.fields["S"] == "FATAL"
    return caught.value


def is_admitted(server, user, password=PASSWORD, **options):
    try:
        server.connect(user, "app", password, **options).terminate()
    except wire.ServerError:
        return False
    return True


class FakeBackend(socketserver.TCPServer):
    """A backend on loopback that answers whatever it reads with the next of these replies."""

    host = "127.0.0.1"

    def __init__(self, *replies):
        super().__init__((self.host, 0), None)
        self.port, self._replies = self.server_address[1], replies
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, _):
        request.settimeout(TIMEOUT)
        with contextlib.suppress(OSError):
            for reply in self._replies:
                request.recv(1 << 16)
                request.sendall(reply)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
