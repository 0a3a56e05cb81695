"""A script is a list of steps, each taken by one client: A, unless the step says otherwise.

In a script a str is a simple query, and bytes are sent as they are; either way the client then
reads one ReadyForQuery for each Query, Sync and FunctionCall. A client logs in at its first step.
"""

import ast
import dataclasses

import wire


@dataclasses.dataclass(frozen=True)
class Step:
    action: str = "send"  # a method of ScriptRun
    who: str = "A"
    data: bytes | dict | str = b""
    until: str = "Z"  # read until `count` messages of these kinds have come
    count: int = 0
    errors: str = (
        ""  # the SQLSTATEs that the step should give, so that a typo cannot pass as a case
    )
    may_fail: bool = False  # a pooler may answer with an error, but not with another value


def _count_requests(data):
    count = at = 0
    while at < len(data):
        count += data[at] in b"QSF"
        at += 1 + int.from_bytes(data[at + 1 : at + 5])
    return count


def as_step(step, **changes):
    if isinstance(step, str):
        step = wire.query(step)
    if isinstance(step, bytes):
        step = Step(data=step, count=_count_requests(step))
    return dataclasses.replace(step, **changes)


def by(who, step):
    return as_step(step, who=who)


def B(step):
    return by("B", step)


def C(step):
    return by("C", step)


def fails(sqlstates, step):
    return as_step(step, errors=sqlstates)


def may_fail(step):
    return as_step(step, may_fail=True)


def until(kinds, step, count=1):
    return as_step(step, until=kinds, count=count)


def unread(step):
    """Send, and go on without reading."""
    return as_step(step, count=0)


def retry_on_timeout(step):
    """Repeat while it times out: under a tiny statement_timeout anything can."""
    return as_step(step, action="retry_on_timeout")


def login(**startup):
    return Step("login", data=startup)


def leave(how):
    """how is a method of Client: terminate, close or reset."""
    return Step("leave", data=how)


def admin(sql):
    """The superuser runs this on a direct connection."""
    return Step("admin", data=sql)


def notified(count):
    """Wait, sending nothing, until the client has had this many notifications in all."""
    return Step("notified", count=count)


COLLECT = Step(count=1)  # the answer to an unread() step
SLEEPING = Step("sleeping")  # wait until a backend is in pg_sleep()
CANCEL = Step("cancel")
PINNED = Step("pinned")  # from here on the client may keep its backend
UNPINNED = Step("unpinned")  # others must be able to get that backend again


def dump(steps):
    """Text that load() reads, with one step to a line."""
    plain = dataclasses.asdict(Step())
    changed = (
        {name: value for name, value in dataclasses.asdict(step).items() if value != plain[name]}
        for step in steps
    )
    return "[\n" + "".join(f"{fields!r},\n" for fields in changed) + "]\n"


def load(text):
    return [Step(**fields) for fields in ast.literal_eval(text)]
