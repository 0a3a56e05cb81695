"""What droverd costs with the usual and ten times the clients, pools, routes, statements, rules."""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from harness import Droverd, HarnessError, Settings

from .client import SYNC, Client, bind_and_execute, parse, simple_query
from .contenders import Drover, Endpoint
from .loads import Load, Sample, Trial
from .results import Target
from .runner import Benchmark, Row
from .testbed import DATABASE, USER, Setup, Testbed
from .usage import memory_kb, usage

_FACTOR = 10
_SELECT = simple_query("SELECT 1")


@dataclass(frozen=True)
class Population:
    """How much of everything a droverd is given."""

    clients: int = 1
    pools: int = 1  # Each has a user of its own.
    routes: int = 0  # Each is another name for the one database, with a client of its own.
    statements: int = 0  # Of each client.
    rules: int = 0
    users: int = 0
    settings: Settings = field(default_factory=dict)
    all_at_once: bool = False  # Every client asks at the same time, not a random one.

    def files(self) -> dict[str, str]:
        """The rule that fits comes last. The others differ by user, by database or by address."""
        forms = ("all user{0} all", "database{0} all all", "all all 10.{1}.{2}.0/24")
        rules = [forms[n % 3].format(n, n >> 8 & 255, n & 255) for n in range(self.rules)]
        users = [*(f"user{n}" for n in range(self.users)), USER]
        return {
            "pool_hba.conf": "".join(f"host {rule} reject\n" for rule in rules)
            + "host all all 127.0.0.1/32 trust\n",
            "pool_passwd": "".join(f"{user}:TEXTpassword of {user}\n" for user in users),
        }


@dataclass
class Populated(Endpoint):
    population: Population


@dataclass(frozen=True)
class Sized(Drover):
    population: Population = field(default_factory=Population)

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        testbed.sql(
            f"DO $$BEGIN FOR n IN 0..{self.population.pools} LOOP"
            " IF to_regrole('pool' || n) IS NULL THEN EXECUTE 'CREATE USER pool' || n; END IF;"
            " END LOOP; END$$"
        )
        settings = {"pool_mode": setup.mode, "enable_pool_hba": True, "pool_wait_timeout": 0}
        routes = {f"route{n}": f"dbname={DATABASE}" for n in range(self.population.routes)}
        droverd = Droverd(
            testbed,
            {**settings, **self.population.settings, **self.settings, "databases": routes or None},
            files=self.population.files(),
            args=["-a", "pool_hba.conf"],
            binary=self.binary,
        )
        cleanup.enter_context(droverd)
        return Populated(droverd.port, False, [droverd.process], self.population)


class Clients:
    """A population's clients. Each step returns how many logins or transactions it made."""

    def __init__(self, endpoint: Populated) -> None:
        self._port, self._population = endpoint.port, endpoint.population
        self._random = random.Random(1)
        self._clients: list[Client] = []

    def _connect(self, number: int) -> Client:
        pools = self._population.pools
        user = f"pool{number % pools}" if pools > 1 else USER
        routes = self._population.routes
        database = f"route{number % routes}" if routes else DATABASE
        return Client(self._port, user, database, timeout=120)

    def arrive(self) -> None:
        for number in range(self._population.clients):
            self._clients.append(client := self._connect(number))
            client.exchange(_SELECT)
            for name in range(self._population.statements):
                client.exchange(parse(f"s{name}", f"SELECT {name}") + SYNC)

    def transact(self) -> int:
        request = _SELECT
        if count := self._population.statements:
            request = bind_and_execute(f"s{self._random.randrange(count)}", []) + SYNC
        askers = self._clients
        if not self._population.all_at_once:
            askers = [self._random.choice(askers)]
        for client in askers:
            client.socket.sendall(request)
        for client in askers:
            client.reply()
        return len(askers)

    def log_in(self) -> int:
        """A random client makes way for a new one; a lone one stays, with its statements."""
        number = self._random.randrange(len(self._clients))
        if len(self._clients) == 1:
            self._connect(number).close()
        else:
            self._clients[number].close()
            self._clients[number] = self._connect(number)
        return 1

    def close(self) -> None:
        for client in self._clients:
            client.close()


def _cpu_us_for_each(step: Callable[[], int], trial: Trial) -> float:
    before, count = usage(trial.endpoint.servers), 0
    end = time.monotonic() + trial.seconds / 2
    while count == 0 or time.monotonic() < end:
        count += step()
    return (usage(trial.endpoint.servers) - before).cpu_seconds * 1e6 / count


class Growth(Load):
    def measure(self, trial: Trial) -> Sample:
        if not isinstance(trial.endpoint, Populated):
            raise HarnessError("it has no size: change a setting with --set, a build with $DROVERD")
        with closing(Clients(trial.endpoint)) as clients:
            clients.arrive()
            return {
                "load_ms": usage(trial.endpoint.servers).cpu_seconds * 1000,
                "cpu_us": _cpu_us_for_each(clients.transact, trial),
                "pss_mb": memory_kb(trial.endpoint.pids()) / 1024,
                "login_us": _cpu_us_for_each(clients.log_in, trial),
            }


def _row(
    name: str, what: str, usual: int, make: Callable[[int], Population], mode: str = "transaction"
) -> Row:
    small, large = make(usual), make(usual * _FACTOR)
    backends = large.clients + 8 if mode == "session" else large.pools + large.routes + 20
    return Row(
        name,
        f"{usual:,} and {usual * _FACTOR:,} {what}",
        Setup(mode, 1, backends),
        Growth(),
        [Sized("usual", population=small), Sized("tenfold", population=large)],
        ("cpu_us", "login_us", "load_ms", "pss_mb"),
    )


_ROWS = [
    _row("clients", "clients", 1000, lambda n: Population(n, settings={"max_client_conn": n + 99})),
    _row(
        "children",
        "clients in session mode",
        30,
        lambda n: Population(n, settings={"num_init_children": n + 8}),
        "session",
    ),
    _row("pools", "pools, each with a backend", 50, lambda n: Population(n, n)),
    _row("routes", "routes, each with a backend", 50, lambda n: Population(n, routes=n)),
    _row(
        "crowded-pools",
        "pools that all wait for 20 backends",
        50,
        lambda n: Population(n, n, settings={"max_backend_connections": 20}, all_at_once=True),
    ),
    _row(
        "statements",
        "prepared statements",
        500,
        lambda n: Population(statements=n, settings={"max_prepared_statements": n, "pool_size": 1}),
    ),
    _row("rules", "lines in pool_hba.conf", 1000, lambda n: Population(rules=n)),
    _row("users", "users in pool_passwd", 10_000, lambda n: Population(users=n)),
]

# A login or a transaction is the same work at either size, but finds the CPU's caches colder.
_MOST = {"cpu_us": 2, "login_us": 2, "load_ms": _FACTOR * 1.5, "pss_mb": _FACTOR}

SCALE = Benchmark(
    "scale",
    __doc__,
    _ROWS,
    [
        Target(row.name, metric, "tenfold", "usual", at_most=most)
        for row in _ROWS
        for metric, most in _MOST.items()
    ],
)
