"""What needs a newer PostgreSQL than the oldest that droverd supports is left out on older ones."""

import pytest

from harness import pg_version


def since(version):
    """Marks a test, or a pytest.param, that is about a feature of that version."""
    return pytest.mark.skipif(pg_version() < version, reason=f"needs PostgreSQL {version}")


def by_version(old, **newer):
    """by_version(a, v15=b) is b from PostgreSQL 15 on, and a before that."""
    reached = [name for name in newer if int(name[1:]) <= pg_version()]
    return newer[max(reached)] if reached else old


def cases_since(version, cases):
    """For a table of cases, whose entries cannot be marked."""
    return cases if pg_version() >= version else {}


BACKUP_START = by_version(
    "pg_start_backup('mine', true, false)", v15="pg_backup_start('mine', true)"
)
BACKUP_STOP = by_version("pg_stop_backup(false, false)", v15="pg_backup_stop(false)")
