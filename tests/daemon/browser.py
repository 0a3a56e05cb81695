"""A real, headless Chromium, driven through its DevTools pipe. It can reach only loopback."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import tempfile

from harness import wait_for

FLAGS = [
    "--headless",
    "--no-sandbox",  # which root cannot have
    "--log-level=3",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.events = []
        self._ids = itertools.count(1)
        self._unread = b""
        self._session = {}
        profile = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._pipe, theirs = socket.socketpair()
        self.enter_context(self._pipe).settimeout(60)
        with theirs:
            # Chromium reads from descriptor 3 and writes to 4.
            shell = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&0 </dev/null', "sh"]
            process = subprocess.Popen(
                [*shell, *FLAGS, f"--user-data-dir={profile}"],
                stdin=theirs,
                env=os.environ | {"HOME": profile, "TMPDIR": profile},
                start_new_session=True,
            )
        self.callback(process.wait)
        self.callback(os.killpg, process.pid, signal.SIGKILL)

    def _read(self):
        while b"\0" not in self._unread:
            data = self._pipe.recv(1 << 16)
            assert data, "Chromium has ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **parameters):
        command = {"id": next(self._ids), "method": method, "params": parameters} | self._session
        self._pipe.sendall(json.dumps(command).encode() + b"\0")
        while (message := self._read()).get("id") != command["id"]:
            self.events.append(message)
        assert "result" in message, message
        return message["result"]

    def open(self, url, prelude=""):
        """`prelude` is a script that runs before the page's own."""
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Network", "Log", "Page"):
            self.call(f"{domain}.enable")
        self.call("Page.addScriptToEvaluateOnNewDocument", source=prelude)
        self.call("Page.navigate", url=url)

    def close_page(self):
        if self._session:
            self.call("Page.close")
        self._session = {}
        self.events.clear()

    def set_width(self, pixels, height=900):
        size = {"width": pixels, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def evaluate(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"].get(
            "value"
        )

    def wait_for_text(self, element_id, text):
        script = f"document.getElementById('{element_id}')?.textContent ?? ''"
        wait_for(lambda: text in self.evaluate(script), f"{text!r} in #{element_id}")

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]
