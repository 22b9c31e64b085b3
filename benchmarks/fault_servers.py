"""Server processes that are cheap to kill and restart: each is forked from a preloaded parent.

Run as a program, this is that parent. It takes orders on standard input, and when that closes it
ends every server that it started.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import httpx

from tests.serving import PATIENCE


class Parent:
    def __init__(self, process):
        self._process = process
        self._asking = threading.Lock()

    def order(self, *words):
        with self._asking:
            print(json.dumps(words), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())


@contextmanager
def preloaded(lease=None):
    """A shorter `lease`, in seconds, lets a test see a killed attempt declared lost sooner."""
    command = [sys.executable, "-m", __name__, *([str(lease)] if lease else [])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as process:
        yield Parent(process)


class ForkedServer:
    """What `dpsurv serve` runs, on a loopback port that it keeps across restarts."""

    def __init__(self, parent, config):
        self._parent, self.config, self._pid = parent, config, None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        self._pid = self._parent.order("start", str(self.config), self._port)

    def wait(self):
        """Until it is healthy. A server that refuses to start raises `httpx.TransportError`."""
        give_up = time.monotonic() + PATIENCE
        with httpx.Client(timeout=PATIENCE, verify=False, trust_env=False) as http:
            while http.get(f"{self.url}/health").is_error:
                assert time.monotonic() < give_up, "the server did not recover"
                time.sleep(0.1)

    def kill(self):
        if self._pid is not None:
            self._parent.order("kill", self._pid)
            self._pid = None


def _preload(lease):
    """Import what a server needs. Nothing here may start a thread, which a fork would lose."""
    import psycopg  # noqa: F401
    import sqlalchemy.dialects.postgresql  # noqa: F401

    from accountant import attempts, charging
    from dpsurv_gateway import analyses
    from dpsurv_gateway.registry import snapshot  # noqa: F401

    for name in analyses.CATALOG:
        analyses.load(name)
    if lease:
        attempts.LEASE = charging.LEASE = timedelta(seconds=lease)


def _fork(config, port):
    from dpsurv_gateway.server import running

    with running.listen("127.0.0.1", port) as listener:
        if pid := os.fork():
            return pid
        try:
            log = config.with_suffix(".log").open("a")
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            running.run(config, listener)
        finally:
            os._exit(1)


def _end(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def main():
    _preload(float(sys.argv[1]) if sys.argv[1:] else None)
    children = set()
    try:
        for line in sys.stdin:
            match json.loads(line):
                case ["start", config, port]:
                    children.add(pid := _fork(Path(config), port))
                case ["kill", pid]:
                    children.remove(pid)
                    _end(pid)
            print(pid, flush=True)
    finally:
        for pid in children:
            _end(pid)


if __name__ == "__main__":
    main()
