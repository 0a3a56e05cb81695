"""pgbench scripts for the ways in which applications keep state in a session."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    simple: str
    prepared: str | None = None  # If pgbench cannot prepare the other script.
    holds_backend: bool = False  # From one statement to the next.

    def script(self, protocol: str) -> str:
        body = self.prepared if protocol == "prepared" and self.prepared else self.simple
        return f"\\set aid random(1, 100000)\n{body}"


_READ = "SELECT abalance FROM pgbench_accounts WHERE aid = :aid"
_ANY_TENANT = "\\set tenant random(1, 1000)\n"
_ANY_SCHEMA = "\\set tenant random(1, 20)\n"
_RESET = ("SELECT pg_advisory_unlock_all()", "CLOSE ALL", "UNLISTEN *", "RESET ALL")

# SET takes no parameter, so the prepared scripts call set_config().
TENANT_SET = Workload(
    "tenant-set",
    "SET of a tenant, then a read",
    f"{_ANY_TENANT}SET app.tenant = :tenant;\n{_READ}",
    f"{_ANY_TENANT}SELECT set_config('app.tenant', :tenant, false);\n{_READ}",
)
SEARCH_PATH = Workload(
    "search-path",
    "SET of search_path, then a read",
    f"{_ANY_SCHEMA}SET search_path = tenant_:tenant, public;\n{_READ}",
    f"{_ANY_SCHEMA}SELECT set_config('search_path', 'tenant_' || :tenant || ', public', false);\n"
    + _READ,
)
CALL = Workload("call", "CALL of a procedure that reads", "CALL balance_of(:aid, NULL)")
# A prepared statement holds one command, so a pipeline keeps the reset to one round trip.
POOL_RESET = Workload(
    "pool-reset",
    "a client-side pool's reset, then a read",
    " \\; ".join(_RESET) + f";\n{_READ}",
    "\\startpipeline\n" + ";\n".join(_RESET) + f";\n\\endpipeline\n{_READ}",
)
JOB_LOCK = Workload(
    "job-lock",
    "a read under an advisory lock",
    f"SELECT pg_advisory_lock(:aid);\n{_READ};\nSELECT pg_advisory_unlock(:aid)",
    holds_backend=True,
)
ORM = Workload("orm", "BEGIN, a read, COMMIT", f"BEGIN;\n{_READ};\nCOMMIT", holds_backend=True)
TENANT_LOCAL = Workload(
    "tenant-local",
    "a tenant set for one transaction",
    f"{_ANY_TENANT}BEGIN;\nSELECT set_config('app.tenant', :tenant::text, true);\n{_READ};\nCOMMIT",
    holds_backend=True,
)

WORKLOADS = (TENANT_SET, SEARCH_PATH, CALL, POOL_RESET, JOB_LOCK, ORM, TENANT_LOCAL)

# What the scripts need beside pgbench's tables.
SCHEMA = """
    CREATE PROCEDURE balance_of(account int, INOUT balance int) LANGUAGE plpgsql
    AS 'BEGIN balance := (SELECT abalance FROM pgbench_accounts WHERE aid = account); END'
"""
