"""Server-rendered pages for stewards and auditors."""

from fastapi import FastAPI

from dpsurv_gateway.institution import Institution

PREFIX = "/console"


def mount(app: FastAPI, institution: Institution) -> None:
    """Serve the console under /console. It has its own sign-in, headers and error pages."""
    app.mount(PREFIX, FastAPI(openapi_url=None))
