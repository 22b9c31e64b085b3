"""Server-rendered pages for stewards and auditors."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from dpsurv_gateway.errors import Forbidden, GatewayError, NotAuthenticated, NotFound, Unavailable
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.server.console import signing_in, views
from dpsurv_gateway.server.console.sessions import Sessions
from dpsurv_gateway.server.console.visits import page, redirect

PREFIX = "/console"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def mount(app: FastAPI, institution: Institution) -> None:
    """Serve the console under /console. It has its own sign-in, headers and error pages."""
    console = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    console.state.institution = institution
    console.state.sessions = Sessions(institution, app.state.identities)
    console.include_router(signing_in.router)
    console.include_router(views.router)
    console.middleware("http")(_with_headers)
    for kind in GatewayError, HTTPException, RequestValidationError, Exception:
        console.add_exception_handler(kind, _error_page)
    for entrance in "/", PREFIX:
        app.add_route(entrance, _to_console, include_in_schema=False)
    app.mount(PREFIX, console)


async def _to_console(request: Request) -> Response:
    return RedirectResponse(f"{request.scope.get('root_path', '')}{PREFIX}/")


async def _with_headers(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    request.scope["visit"].operation = "console"
    response = await answer(request)
    response.headers.update(_HEADERS)
    return response


def _error_page(request: Request, error: Exception) -> Response:
    # An unforeseen error is answered outside the middleware, so the headers are set here too.
    headers = _HEADERS
    request.scope["visit"].error = type(error).__name__
    match error:
        case NotAuthenticated():
            return redirect(request, "/sign-in")
        case Unavailable():
            return page(request, "stopped", 503, headers, cause=error)
        case Forbidden():
            status, title, message = 403, "Not allowed", str(error)
        case NotFound():
            status, title, message = 404, "Not found", str(error)
        case GatewayError():
            status, title, message = 400, "That cannot be done", str(error)
        case HTTPException(status_code=404) | RequestValidationError():
            status, title, message = 404, "Not found", "There is no such page."
        case HTTPException():
            status, title, message = error.status_code, "That cannot be done", error.detail
            headers = headers | dict(error.headers or {})
        case _:
            status, title, message = 500, "Something went wrong", "The server's log has the cause."
    return page(request, "error", status, headers, title=title, message=message)
