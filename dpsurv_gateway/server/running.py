"""From a configuration file to worker processes on a socket."""

import gc
import socket
import sys
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from dpsurv_gateway import analyses
from dpsurv_gateway.config import load_config
from dpsurv_gateway.errors import GatewayError, InvalidConfiguration, Unavailable
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.operations import gateway_errors
from dpsurv_gateway.server.app import create_app
from dpsurv_gateway.server.identity import Identities
from dpsurv_gateway.server.monitoring import LOGGING, log

# Seconds that a busy worker may ignore its supervisor before it is replaced.
WORKER_PATIENCE = 60
# Seconds that an idle connection is kept: above a client's, so that the client closes first.
KEEP_ALIVE = 75


def check(path: Path) -> None:
    """Raise, before anything listens, whatever would stop a worker."""
    with closing(Institution(load_config(path))) as institution:
        institution.start()
        Identities(institution)


def listen(host: str, port: int) -> socket.socket:
    """Connections queue here until a worker is ready."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InvalidConfiguration(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Otherwise a body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    path: Path,
    listener: socket.socket,
    workers: int = 1,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests that are open."""
    config = uvicorn.Config(
        partial(_worker, path),
        factory=True,
        workers=workers,
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
        log_config=LOGGING,
        access_log=False,
        server_header=False,
        ws="none",
        lifespan="off",
        timeout_keep_alive=KEEP_ALIVE,
        timeout_worker_healthcheck=WORKER_PATIENCE,
    )
    if workers == 1:
        uvicorn.Server(config).run([listener])
        return
    supervisor = Multiprocess(config, [listener])
    supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise Unavailable("a worker could not start; the log says why")


def _worker(path: Path) -> FastAPI:
    # Whether NumPy warns can depend on someone's values.
    warnings.simplefilter("ignore")
    try:
        app = create_app(_ready(path))
    except Exception as fault:
        known = isinstance(fault, GatewayError)
        log.error(f"cannot start: {fault if known else type(fault).__name__}")
        sys.exit(STARTUP_FAILURE)
    # A full collection over everything imported would take longer than a small request's hold.
    gc.freeze()
    # A thread that holds the ledger's write lock then waits less for the interpreter's.
    sys.setswitchinterval(0.001)
    log.info("ready")
    return app


def _ready(path: Path) -> Institution:
    """Import and load now what the first requests would wait for."""
    config = load_config(path)
    institution = Institution(config, deadline_factor=config.server.deadline_factor)
    institution.start()
    for name in analyses.CATALOG:
        analyses.load(name)
    for name, holding in institution.holdings.items():
        try:
            with gateway_errors():
                holding.loaded(holding.state().data_version, institution.operator)
        except Unavailable:
            log.warning("load failed; `dpsurv check` says why", extra={"fields": {"dataset": name}})
    return institution
