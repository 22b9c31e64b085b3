"""The application: the API behind its gate, the console, and the pages that need no token."""

import json
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from accountant.errors import LedgerError
from dpsurv_gateway import wire
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.server import console
from dpsurv_gateway.server.api import Api
from dpsurv_gateway.server.gate import Gate
from dpsurv_gateway.server.identity import Identities
from dpsurv_gateway.server.monitoring import Monitor
from dpsurv_gateway.server.spec import openapi


def create_app(institution: Institution) -> FastAPI:
    """The server of a started institution. `app.state.identities` turns a token into its user."""
    app = FastAPI(
        openapi_url=None,
        # Traces would carry durations and exceptions' text out of the process.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.identities = identities = Identities(institution)
    monitor = Monitor()
    document = cache(lambda: json.dumps(openapi()))

    @app.get("/openapi.json")
    def spec(request: Request) -> Response:
        request.scope["visit"].operation = "spec"
        return Response(document(), media_type=wire.JSON)

    @app.get("/health")
    def health(request: Request) -> Response:
        """Only the ledger is tried: whether a registry loads can depend on what is in it."""
        request.scope["visit"].operation = "health"
        try:
            institution.ledger.users.holder("")
        except LedgerError:
            return JSONResponse({"status": "unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    def metrics(request: Request) -> Response:
        request.scope["visit"].operation = "metrics"
        return Response(monitor.metrics(), media_type=CONTENT_TYPE_LATEST)

    console.mount(app, institution)
    app.add_middleware(
        Gate,
        api=Api(institution),
        settings=institution.config.server,
        identities=identities,
        monitor=monitor,
    )
    return app
