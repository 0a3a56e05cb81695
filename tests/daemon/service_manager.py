"""Plays systemd with a socket unit: holds a port, and runs a command on it twice in a row.

usage: service_manager.py PORT COMMAND...
"""

import os
import signal
import socket
import sys

listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=128)
for _ in range(2):
    if (pid := os.fork()) == 0:
        os.dup2(listener.fileno(), 3)
        os.set_inheritable(3, True)
        os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
        os.execv(sys.argv[2], sys.argv[2:])
    signal.signal(signal.SIGINT, lambda number, _, pid=pid: os.kill(pid, number) or sys.exit(1))
    os.waitpid(pid, 0)
