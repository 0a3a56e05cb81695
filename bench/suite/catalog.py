"""What a large catalog costs transaction mode: many tenant schemas, beside a database with none."""

import time
from contextlib import ExitStack
from dataclasses import dataclass

from harness import wait_for

from .client import Client
from .contenders import Drover, Endpoint
from .loads import Load, Pgbench, Sample, Trial
from .results import Target
from .runner import Benchmark, Row, progress
from .testbed import DATABASE, USER, Setup, Testbed

# Nothing here needs a TOAST table, which would double the time that it takes to make.
_TENANT = """
    CREATE SCHEMA %1$I;
    SET LOCAL search_path = %1$I;
    CREATE TABLE customers (id int PRIMARY KEY, credit int CHECK (credit >= 0));
    CREATE TABLE orders (customer int REFERENCES customers ON DELETE CASCADE, amount int);
    CREATE TABLE audit (at timestamptz DEFAULT now(), amount int);
    CREATE FUNCTION total(who int) RETURNS bigint LANGUAGE sql STABLE
        AS 'SELECT sum(amount) FROM %1$I.orders WHERE customer = who';
    CREATE VIEW balances AS SELECT id, credit - total(id) AS balance FROM customers;
    CREATE FUNCTION enter() RETURNS text LANGUAGE sql
        AS $$SELECT set_config('app.tenant', %1$L, false)$$;
    CREATE FUNCTION record_order() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        PERFORM %1$I.enter(); INSERT INTO %1$I.audit (amount) VALUES (NEW.amount); RETURN NEW;
    END$$;
    CREATE TRIGGER recorded AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION record_order()
"""
_HARMLESS = "CREATE OR REPLACE FUNCTION visit() RETURNS text LANGUAGE sql AS $$SELECT 'a'$$"
_SETTING = _HARMLESS.replace("'a'", "set_config('app.visitor', 'a', false)")


def _database_with(tenants: int, testbed: Testbed) -> str:
    """Made at its first use, and kept for the later rounds."""
    name = f"{DATABASE}_{tenants}"
    if not testbed.sql(f"SELECT 1 FROM pg_database WHERE datname = '{name}'"):
        progress(f"making a database with {tenants:,} tenant schemas")
        testbed.sql(f"CREATE DATABASE {name} TEMPLATE {DATABASE}")
        # One transaction could not hold the locks of them all.
        for first in range(0, tenants, 50):
            testbed.sql(
                f"DO $do$BEGIN FOR n IN {first + 1}..{min(first + 50, tenants)} LOOP"
                f" EXECUTE format($tenant${_TENANT}$tenant$, 'tenant_' || n); END LOOP; END$do$",
                database=name,
            )
        testbed.sql("VACUUM ANALYZE", "CHECKPOINT", database=name)
    return name


@dataclass(frozen=True)
class WithTenants(Drover):
    tenants: int = 0

    def start(self, testbed: Testbed, setup: Setup, cleanup: ExitStack) -> Endpoint:
        database = _database_with(self.tenants, testbed)
        testbed.sql(_HARMLESS, database=database)
        endpoint = super().start(testbed, setup, cleanup)
        endpoint.database = database
        return endpoint


def _milliseconds_since(start: float) -> float:
    return (time.monotonic() - start) * 1000


class CatalogCost(Load):
    """The first transaction, then a steady load, then the first transaction after DDL."""

    def measure(self, trial: Trial) -> Sample:
        testbed, database = trial.testbed, trial.endpoint.database
        start = time.monotonic()
        with Client(trial.endpoint.port, USER, database, timeout=120) as client:
            client.query("SELECT visit()")
            sample = {"first_ms": _milliseconds_since(start)}

            busy = (
                f"SELECT 1 FROM pg_stat_activity WHERE datname = '{database}' AND state != 'idle'"
            )
            wait_for(lambda: not testbed.sql(busy), "the catalog to be read", 120)
            sample |= Pgbench("-S", logged_share=1).measure(trial)

            for metric, sql in (("ddl_ms", _SETTING), ("after_ddl_ms", "SELECT visit()")):
                start = time.monotonic()
                client.query(sql)
                sample[metric] = _milliseconds_since(start)
        return sample


_ROWS = [
    Row(
        str(tenants),
        f"{tenants:,} tenant schemas; pgbench -S -c 50, a pool of 8",
        Setup("transaction", clients=50, backends=8),
        CatalogCost(),
        [WithTenants("empty"), WithTenants("tenants", tenants=tenants)],
        ("tps", "p99_ms", "max_ms", "first_ms", "ddl_ms", "after_ddl_ms", "pss_mb"),
    )
    for tenants in (1000, 10_000)
]

# No client should wait for the catalog. The times are single samples, so their bounds are wide.
CATALOG = Benchmark(
    "catalog",
    __doc__,
    _ROWS,
    [
        *(Target(row.name, "tps", "tenants", "empty", at_least=0.9) for row in _ROWS),
        *(
            Target(row.name, metric, "tenants", "empty", at_most=3)
            for row in _ROWS
            for metric in ("max_ms", "first_ms", "after_ddl_ms")
        ),
    ],
)
