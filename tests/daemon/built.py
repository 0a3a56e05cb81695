"""More of the build that holds $DROVERD."""

import fcntl

from harness import droverd_binary, run

LIBRARIES = ("drover_pq", "drover_pq_static", "drover_proxy", "drover_proxy_static")


def build_beside_droverd(*targets):
    """Brings them up to date, one test process at a time, and returns the build directory."""
    tree = droverd_binary().parent
    with (tree / "harness.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(["cmake", "--build", tree, "--target", *targets], timeout=600)
    return tree
