"""Trino, for real: `TRINO_HOME=/path/to/trino-server pytest -m trino`, with Java on the path."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

from dpsurv_gateway.errors import InvalidConfiguration
from tests.registry import portable
from tests.registry.tables import people_of

pytestmark = pytest.mark.trino
PATIENCE = 400  # seconds to start on a busy machine


@pytest.fixture(scope="module")
def trino_url(tmp_path_factory):
    home, folder = Path(os.environ["TRINO_HOME"]), tmp_path_factory.mktemp("trino")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for name in ("etc/catalog", "plugin"):
        (folder / name).mkdir(parents=True)
    (folder / "plugin/memory").symlink_to(home / "plugin/memory")
    (folder / "etc/catalog/memory.properties").write_text("connector.name=memory")
    settings = {
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "http-server.log.enabled": "false",
        "discovery.uri": f"http://127.0.0.1:{port}",
        "plugin.dir": folder / "plugin",
    }
    config = folder / "etc/config.properties"
    config.write_text("\n".join(f"{key}={value}" for key, value in settings.items()))
    java = ["java", "-Xmx2G", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
    java += ["--add-modules=jdk.incubator.vector", f"-Dconfig={config}", "-cp", f"{home}/lib/*"]
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*java, "io.trino.server.TrinoServer"], cwd=folder, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "SERVER STARTED" not in log.read_text():
            assert server.poll() is None, log.read_text()[-3000:]
            assert time.monotonic() < deadline
            time.sleep(0.5)
        yield f"trino://steward@127.0.0.1:{port}/memory"
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(10)
        server.kill()
        server.wait()


def test_trino_gives_the_same_snapshot(trino_url):
    with sa.create_engine(trino_url, poolclass=sa.NullPool).connect() as connection:
        for statement in ["CREATE SCHEMA registry", *portable.statements("registry.", typed=True)]:
            connection.exec_driver_sql(statement)
    spellings = [
        (trino_url, '"Registry"."Tumour Cases"'),
        (f"{trino_url}/registry", "recent"),
        (trino_url.removesuffix("/memory"), "memory.registry.recent"),
    ]
    for url, table in spellings:
        assert sorted(people_of(portable.declared(url, table))) == portable.PEOPLE
    with pytest.raises(InvalidConfiguration, match="did you mean 'recent'"):
        people_of(portable.declared(f"{trino_url}/registry", "recnt"))
