"""The routes that need no sign-in, and the one that ends it."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from dpsurv_gateway import pages
from dpsurv_gateway.errors import Forbidden, NotAuthenticated, Unavailable
from dpsurv_gateway.server.console.sessions import Session
from dpsurv_gateway.server.console.visits import Posting, page, redirect, session_of, sessions_of

router = APIRouter()


@router.get("/console.css")
async def styles() -> Response:
    return Response(pages.stylesheet("console"), media_type="text/css")


@router.get("/icon.svg")
async def icon() -> Response:
    return Response(pages.render("console/icon.html"), media_type="image/svg+xml")


@router.get("/sign-in")
def sign_in_form(request: Request) -> Response:
    session = session_of(request) or Session.new()
    response = page(request, "sign_in", 200, {}, csrf=session.csrf, problem=None)
    sessions_of(request).write(request, response, session)
    return response


@router.post("/sign-in")
def sign_in(
    request: Request, csrf: Annotated[str, Form()] = "", token: Annotated[str, Form()] = ""
) -> Response:
    session_of(request, csrf)
    sessions = sessions_of(request)
    try:
        session = sessions.sign_in(token.strip())
    except (NotAuthenticated, Forbidden, Unavailable) as refusal:
        status = 503 if isinstance(refusal, Unavailable) else 403
        return page(request, "sign_in", status, {}, csrf=csrf, problem=refusal)
    response = redirect(request, "/")
    sessions.write(request, response, session)
    return response


@router.post("/sign-out")
def sign_out(visitor: Posting) -> Response:
    sessions = sessions_of(visitor.request)
    sessions.sign_out(visitor.session, visitor.user)
    response = redirect(visitor.request, "/sign-in")
    sessions.write(visitor.request, response, Session.new())
    return response
