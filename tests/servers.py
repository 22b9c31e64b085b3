"""Private, throw-away PostgreSQL and MariaDB servers on loopback. Load this as a pytest plugin."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cret-for-tests"
PATIENCE = 120  # seconds for a server to start or stop on a busy machine


class MissingServer(RuntimeError):
    """The server's binaries are not installed."""


class Server:
    """A server process in its own directory. `stop`, `start` and `restart` keep its port."""

    def __init__(self, directory, system_user):
        self.directory = Path(directory)
        self.data = self.directory / "data"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._names = (f"db{n}" for n in itertools.count())
        self._process = None
        # Neither server agrees to run as root.
        self._as = {"cwd": directory}
        if os.geteuid() == 0:
            shutil.chown(directory, system_user)
            self._as["user"] = system_user

    def start(self):
        log = self.directory / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                self._command(), stdout=output, stderr=output, **self._as
            )
        deadline = time.monotonic() + PATIENCE
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.05)

    def stop(self, crash=False):
        """Shut down; with `crash`, as a power cut would, so that the next start must recover."""
        if self._process is not None:
            self._process.send_signal(self.CRASH if crash else self.SHUT_DOWN)
            self._process.wait(PATIENCE)
            self._process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def _run(self, *command, **options):
        return subprocess.run(command, capture_output=True, text=True, **self._as, **options)


class Postgres(Server):
    SHUT_DOWN, CRASH = signal.SIGINT, signal.SIGQUIT

    def __init__(self, directory, durable):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not found:
            raise MissingServer("PostgreSQL is not installed (Debian: postgresql)")
        super().__init__(directory, "postgres")
        self.bin = found[-1].parent
        self._durable = durable
        secret = self.directory / "password"
        secret.write_text(PASSWORD)
        secret.chmod(0o644)
        options = ["--username=dpsurv", f"--pwfile={secret}", "--auth=password", "--no-sync"]
        self._run(self.bin / "initdb", *options, "-E", "UTF8", "--no-locale", self.data, check=True)

    def url(self, database):
        return f"postgresql+psycopg://dpsurv:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def fresh_database(self, template="template1"):
        """The URL of a new database: empty, or a copy of the idle database `template`."""
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database).replace("+psycopg", ""), autocommit=True) as admin:
            admin.execute(statement)

    def _command(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "on" if self._durable else "off",
            "max_connections": 200,
        }
        return [
            self.bin / "postgres",
            "-D",
            self.data,
            *(f"--{k}={v}" for k, v in settings.items()),
        ]

    def _answers(self):
        ready = self._run(self.bin / "pg_isready", "-h", "127.0.0.1", "-p", str(self.port))
        return ready.returncode == 0


class MariaDB(Server):
    SHUT_DOWN, CRASH = signal.SIGTERM, signal.SIGKILL

    def __init__(self, directory):
        self._daemon = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._daemon:
            raise MissingServer("MariaDB is not installed (Debian: mariadb-server)")
        super().__init__(directory, "mysql")
        self._options = ["--no-defaults", f"--datadir={self.data}", "--innodb-log-file-size=8M"]
        self._socket = f"--socket={self.directory / 'socket'}"
        access = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        self._run("mariadb-install-db", *self._options, *access, check=True)

    def url(self, database):
        return f"mariadb+pymysql://dpsurv:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def fresh_database(self):
        """The URL of a new, empty database."""
        name = next(self._names)
        self.execute(
            f"CREATE DATABASE {name} CHARACTER SET utf8mb4;"
            f"GRANT ALL ON *.* TO dpsurv@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION"
        )
        return self.url(name)

    def execute(self, statement, check=True):
        client = ["mariadb", "--no-defaults", self._socket, "--user=root"]
        return self._run(*client, "--execute", statement, check=check)

    def _command(self):
        network = [f"--port={self.port}", "--bind-address=127.0.0.1", "--skip-name-resolve"]
        return [self._daemon, *self._options, self._socket, *network]

    def _answers(self):
        return self.execute("SELECT 1", check=False).returncode == 0


@contextmanager
def _running(kind, under=None, **options):
    with tempfile.TemporaryDirectory(prefix="dpsurv-db-", dir=under) as directory:
        server = kind(directory, **options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


def postgres(durable=False, under=None):
    """A running PostgreSQL, as a context manager. Only a benchmark needs `durable` (fsync)."""
    return _running(Postgres, under, durable=durable)


def mariadb():
    """A running MariaDB, as a context manager."""
    return _running(MariaDB)


@contextmanager
def small_disk():
    """A directory on a 96 MB file system of its own, which a test can fill."""
    with tempfile.TemporaryDirectory() as folder:
        mount = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder]
        if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("filling a real disk needs the right to mount a tmpfs")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", folder], check=True)


@contextmanager
def required(running):
    """Enter a server's context; without its binaries, skip the test, or fail it in CI."""
    try:
        with running as server:
            yield server
    except MissingServer as missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))


@pytest.fixture(scope="session")
def postgres_server():
    with required(postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with required(mariadb()) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    url = postgres_server.fresh_database()
    yield url
    # Dropped at once, its 300 files never reach the disk; left to the end, they take minutes to go.
    postgres_server.execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def mariadb_url(mariadb_server):
    return mariadb_server.fresh_database()
