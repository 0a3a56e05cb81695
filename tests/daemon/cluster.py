"""For tests with several PostgreSQL nodes."""

import client
import wire


def nodes(*servers, period="200ms"):
    settings = {"sr_check_period": period}
    for number, server in enumerate(servers):
        settings |= {f"backend_hostname{number}": server.host, f"backend_port{number}": server.port}
    return settings


def reached(server, **login):
    """The port of the backend that a new client gets, or None."""
    try:
        return int(server.value("select inet_server_port()", **login))
    except (wire.ServerError, client.Closed):
        return None
