"""Throwaway servers for the tests, the benchmarks and the demo. Standard library only.

Every server listens on loopback, lives in a temporary directory, and is gone when its `with`
block or this process ends.
"""

from .build import ROOT, build, droverd_binary
from .certificates import Authority, Identity
from .droverd import Droverd
from .lifetime import HarnessError, Resource, TempDir, exit_on_signals, wait_for
from .ports import free_port, is_listening
from .postgres import Postgres, bindir_of_at_least, pg_program, pg_version
from .process import Process, run
from .settings import Settings, format_settings

__all__ = [
    "ROOT",
    "Authority",
    "Droverd",
    "HarnessError",
    "Identity",
    "Postgres",
    "Process",
    "Resource",
    "Settings",
    "TempDir",
    "bindir_of_at_least",
    "build",
    "droverd_binary",
    "exit_on_signals",
    "format_settings",
    "free_port",
    "is_listening",
    "pg_program",
    "pg_version",
    "run",
    "wait_for",
]
