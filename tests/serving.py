"""A real `dpsurv serve` process on a free loopback port."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx

import dpsurv_gateway as dpsurv

PATIENCE = 180  # seconds for a server to start or stop on a busy machine


class Served:
    """`stop` and `start` keep the port. Standard error goes to `log`, beside the configuration."""

    def __init__(self, config, *options):
        self.config, self.options = config, [str(option) for option in options]
        self.log = config.with_suffix(".log")
        self.url = self.process = None

    def start(self):
        port = httpx.URL(self.url).port if self.url else 0
        command = [sys.executable, "-m", "dpsurv_gateway", "serve", "--config", self.config]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*command, "--port", str(port), "--json", *self.options],
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        with self.process.stdout as output:
            announced = output.readline()
            if b'"url"' not in announced:
                raise RuntimeError(f"no server: {output.read().decode()}{self.log.read_text()}")
        self.url = json.loads(announced)["url"]
        # The socket is open already, so this waits in its queue until a worker is ready.
        httpx.get(f"{self.url}/health", timeout=PATIENCE, verify=False, trust_env=False)

    def stop(self, crash=False):
        if self.process is None:
            return
        if not crash:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(PATIENCE)
        if self.process.poll() is None:
            # It leads a group of its own, which holds its workers and nothing else.
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.process = None

    def connect(self, token, **options):
        return dpsurv.connect(self.url, token=token, **options)


@contextmanager
def serving(config, *options):
    """Serve the configuration at this path, with any more options of `dpsurv serve`."""
    server = Served(config, *options)
    try:
        server.start()
        yield server
    finally:
        server.stop()


def admit(config, name, roles=("analyst",), datasets=("breast",)):
    """Add a user, before or while the configuration is served, and return their token."""
    with dpsurv.open(config) as steward:
        steward.add_user(name, roles=roles, datasets=datasets)
        return steward.issue_token(name).secret
