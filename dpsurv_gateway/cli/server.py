"""`dpsurv serve`."""

import json
import os
import signal
import ssl
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from dpsurv_gateway.cli.console import DEFAULT_CONFIG, ConfigOption, JsonOption, say
from dpsurv_gateway.errors import InvalidConfiguration
from dpsurv_gateway.settings import is_loopback


def serve(
    config: ConfigOption = DEFAULT_CONFIG,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, Option(min=1, max=64, help="Each holds every snapshot.")] = 1,
    tls_cert: Annotated[Path | None, Option(help="The certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key, as PEM.")] = None,
    behind_proxy: Annotated[
        bool, Option("--behind-proxy", help="A proxy does TLS, so allow plain HTTP on any host.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run the server and its console. Logs go to standard error, as lines of JSON."""
    if tls_cert or tls_key:
        _check_certificate(tls_cert, tls_key)
    elif not is_loopback(host) and not behind_proxy:
        raise InvalidConfiguration(
            f"on {host}, tokens would cross the network in the clear. Give --tls-cert and "
            "--tls-key, or --behind-proxy if a proxy in front does TLS"
        )
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if workers > 1:
            # Workers add up their metrics through files. The library reads this on import.
            folder = stack.enter_context(TemporaryDirectory(prefix="dpsurv-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        from dpsurv_gateway.server import running

        running.check(config)
        listener = stack.enter_context(running.listen(host, port))
        shown = f"[{host}]" if ":" in host else host
        url = f"{'https' if tls_cert else 'http'}://{shown}:{listener.getsockname()[1]}"
        if as_json:
            print(json.dumps({"url": url, "pid": os.getpid(), "workers": workers}), flush=True)
        else:
            say(f"Serving {url}, with the console at {url}/console/. Ctrl+C stops it.")
        # Leave through the clean-up above, where the default action would skip it.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        running.run(config.absolute(), listener, workers, tls_cert, tls_key)


def _check_certificate(cert: Path | None, key: Path | None) -> None:
    if cert is None:
        raise InvalidConfiguration("--tls-key needs --tls-cert")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InvalidConfiguration(
            "--tls-cert and --tls-key must be a PEM certificate and its key, without a "
            f"passphrase: {error.strerror}"
        ) from None
