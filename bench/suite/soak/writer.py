"""The soak's clients: one session after another, and whether a fault explains each that fails."""

import random
import threading
import time
from contextlib import ExitStack

from ..client import Client, ProtocolError, ServerError, simple_query
from .report import HANG_SECONDS, Report, Violation, expect
from .rows import WrittenRows
from .session import Session, session_name
from .users import DATABASE, PASSWORDS, TLS_SHARE

_BURST_SIZE, _BURST_ROUNDS = 15, 20
# Connection, resources, operator and system: the classes of SQLSTATE that a fault can cause.
_FAULT_CLASSES = ("08", "53", "57", "58")


def is_of_a_fault(error: ServerError | OSError) -> bool:
    if isinstance(error, OSError):
        return True
    # A cancel that this statement's client did not ask for was somebody else's.
    return error.sqlstate[:2] in _FAULT_CLASSES and (error.fatal or error.sqlstate != "57014")


class Writer:
    def __init__(self, number: int, user: str, port: int, report: Report, seed: int) -> None:
        self.rows = WrittenRows(number, user)
        self.port = port
        self.report = report
        self.seed = seed
        self.sessions = 0

    def _connect(self, rng: random.Random, settings: dict[str, str]) -> Client:
        user = self.rows.user
        return Client(
            self.port,
            user,
            DATABASE,
            timeout=HANG_SECONDS,
            settings=settings,
            password=PASSWORDS.get(user, ""),
            tls=rng.random() < TLS_SHARE.get(user, 0),
        )

    def _session(self, key: int, rng: random.Random) -> None:
        client = self._connect(rng, {"application_name": session_name(key)})
        try:
            ending = Session(client, self.rows, key, rng).run()
        finally:
            client.vanish()
        self.report.count(f"ending: {ending}")

    def run_session(self) -> None:
        self.sessions += 1
        key, began = self.sessions * 100 + self.rows.writer, time.monotonic()
        who = f"{session_name(key)} of {self.rows.user}"
        try:
            # A generator of its own, so that a fault which cuts one session short changes no other.
            self._session(key, random.Random(f"{self.seed}/{key}"))
            if not self.report.rough_since(began):
                self.report.count("sessions that no fault could excuse")
        except TimeoutError:
            self.report.violation(f"{who} hung: no answer in {HANG_SECONDS} s")
        except (Violation, ProtocolError, ConnectionRefusedError) as error:
            self.report.violation(f"{who}: {error}")
        except (ServerError, OSError) as error:
            if is_of_a_fault(error) and self.report.rough_since(began):
                self.report.count("ending: cut off by a fault")
            else:
                self.report.violation(f"{who} failed, and no fault explains it: {error}")
            time.sleep(0.05)

    def run(self, stop: threading.Event) -> None:
        self.run_session()
        while not stop.is_set() and not self.report.violations:
            self.run_session()


class ReadBurst(Writer):
    """Many clients with the same settings, who all ask at once: what batch_reads is for."""

    def _session(self, key: int, rng: random.Random) -> None:
        with ExitStack() as stack:
            clients = [stack.enter_context(self._connect(rng, {})) for _ in range(_BURST_SIZE)]
            for turn in range(_BURST_ROUNDS):
                for client in clients:
                    client.socket.sendall(simple_query(f"SELECT {key}, {turn}, {id(client)}"))
                if rng.random() < 0.2 and clients:
                    clients.pop(rng.randrange(len(clients))).vanish()
                for client in clients:
                    wanted = [str(key), str(turn), str(id(client))]
                    expect("a reply in a burst", client.reply(), [wanted])
        self.report.count("ending: a burst of reads ended")
