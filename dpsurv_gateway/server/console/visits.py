"""What every page of the console starts from and ends with."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from accountant.records import User
from dpsurv_gateway import pages
from dpsurv_gateway.errors import Forbidden
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.server.console.sessions import Session, Sessions


def sessions_of(request: Request) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


def session_of(request: Request, csrf: str | None = None) -> Session | None:
    """The cookie's session. A form that was posted must have come from one of its pages."""
    session = sessions_of(request).read(request)
    if request.method == "POST":
        from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
        sent = (csrf or "").encode(errors="replace")
        if not (from_here and session and secrets.compare_digest(sent, session.csrf.encode())):
            raise Forbidden(
                "This form has expired, or came from another site, so nothing was done. "
                "Load the page again and retry."
            )
    return session


@dataclass(frozen=True)
class Visitor:
    """A signed-in steward or auditor, with their request."""

    request: Request
    session: Session
    user: User
    gateway: Gateway

    @property
    def is_steward(self) -> bool:
        return "steward" in self.user.roles

    def page(self, template: str, **values: object) -> Response:
        return page(self.request, template, 200, {}, **values)


def _visitor(request: Request, csrf: str | None) -> Visitor:
    session = session_of(request, csrf)
    user = sessions_of(request).user(session)
    assert session is not None
    request.scope["visit"].user = user
    gateway = Gateway(request.app.state.institution, user)
    request.state.visitor = visitor = Visitor(request, session, user, gateway)
    return visitor


def _reading(request: Request) -> Visitor:
    return _visitor(request, None)


def _posting(request: Request, csrf: Annotated[str, Form()] = "") -> Visitor:
    return _visitor(request, csrf)


Reading = Annotated[Visitor, Depends(_reading)]
Posting = Annotated[Visitor, Depends(_posting)]


def page(
    request: Request, template: str, status: int, headers: Mapping[str, str], **values: object
) -> Response:
    visitor = getattr(request.state, "visitor", None)
    html = pages.render(f"console/{template}.html", root=_root(request), visitor=visitor, **values)
    return HTMLResponse(html, status, headers)


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(_root(request) + path, 303)


def _root(request: Request) -> str:
    """The console's own path, which a proxy may have put under a prefix."""
    return str(request.scope["root_path"])
