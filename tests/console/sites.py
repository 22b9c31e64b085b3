"""A small institution with its users, and its console in this process."""

import html
import re
import sqlite3
from contextlib import closing

import anyio
import httpx

from dpsurv_gateway.config import load_config
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.server.app import create_app
from tests.institutions import make_site, write_config


class Console(httpx.Client):
    """A browser without a browser: it keeps cookies, and posts a form with its CSRF field."""

    def __init__(self, app, raise_app_exceptions=True, **options):
        self.app = app
        asgi = httpx.ASGITransport(app, raise_app_exceptions=raise_app_exceptions)

        async def answer(request):
            response = await asgi.handle_async_request(request)
            body = await response.aread()
            return httpx.Response(response.status_code, headers=response.headers, content=body)

        transport = httpx.MockTransport(lambda request: anyio.run(answer, request))
        super().__init__(transport=transport, follow_redirects=True, **options)

    def csrf(self):
        return re.search(r'name="csrf" value="(.+?)"', self.get("/console/sign-in").text)[1]

    def submit(self, path, **fields):
        return self.post(f"/console{path}", data={"csrf": self.csrf(), **fields})

    def read(self, path):
        response = self.get(f"/console{path}")
        assert (response.status_code, response.history) == (200, []), response.text
        return words(response.text)

    @property
    def signed_in(self):
        return self.get("/console/").url.path == "/console/"


def words(page):
    """What a reader sees of a page."""
    visible = re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(visible).split())


class Site:
    """An institution with a pure budget of 10, two analysts, a steward and an auditor."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.config = make_site(folder, people=300, rules="approval_above_epsilon = 2")
        self.start()
        self.tokens = {}
        for name in "analyst-1", "analyst-2", "steward-1", "auditor-1":
            self.admit(name, name.split("-")[0])

    def start(self):
        self.institution = Institution(load_config(self.config), operator="operator")
        self.stack.callback(self.institution.close)
        self.institution.start()
        self.operator = self.institution.as_operator()

    def reconfigure(self, replace=("", ""), **config):
        self.institution.close()
        self.config.write_text(write_config(self.folder, **config).read_text().replace(*replace))
        self.start()

    def admit(self, name, *roles):
        self.operator.add_user(name, roles=roles, datasets=["breast"])
        self.tokens[name] = self.operator.issue_token(name).secret

    def ask(self, name="analyst-1", analysis="logrank_test", **arguments):
        analyst = Gateway(self.institution, self.institution.ledger.users.get(name))
        return analyst.run("breast", analysis, {"by": "therapy", "epsilon": 1, **arguments})

    def console(self, name=None, url="http://127.0.0.1", **options):
        console = Console(create_app(self.institution), base_url=url, **options)
        self.stack.callback(console.close)
        if name:
            console.submit("/sign-in", token=self.tokens[name])
        return console

    def copy_ledger(self, source, target):
        with (
            closing(sqlite3.connect(self.folder / source)) as old,
            closing(sqlite3.connect(self.folder / target)) as new,
        ):
            old.backup(new)

    def edit_entries(self, change):
        with closing(sqlite3.connect(self.folder / "ledger.db")) as database, database:
            database.execute("DROP TRIGGER ledger_append_only_update")
            assert database.execute(f"UPDATE ledger_entries SET {change}").rowcount
