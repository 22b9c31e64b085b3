"""The server in a thread of the test's own process, and stand-ins for other servers."""

import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import uvicorn

import dpsurv_gateway as dpsurv
from dpsurv_gateway.config import load_config
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.server.app import create_app
from dpsurv_gateway.server.running import listen

LOGRANK = "/v1/datasets/breast/analyses/logrank_test"
ASKED = {"by": "therapy", "epsilon": 0.1}


class Threaded:
    def __init__(self, institution, http):
        self.institution, self.http, self.url = institution, http, str(http.base_url)
        self.steward = institution.as_operator()

    def admit(self, name, roles=("analyst",), datasets=("breast",)):
        self.steward.add_user(name, roles=roles, datasets=datasets)
        return self.steward.issue_token(name).secret

    def send(self, token, verb, path, **options):
        return self.http.request(
            verb, path, headers={"authorization": f"Bearer {token}"}, **options
        )

    def connect(self, token):
        return dpsurv.connect(self.url, token=token, retries=0)

    def spent(self):
        return self.steward.budget("breast").spent.epsilon


@contextmanager
def threaded(config, deadline_factor=None):
    """Real sockets, with no process to start. By default answers are not held."""
    institution = Institution(load_config(config), deadline_factor=deadline_factor)
    with closing(institution), listen("127.0.0.1", 0) as listener:
        institution.start()
        app = create_app(institution)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False) as http:
                http.get("/health").raise_for_status()
                yield Threaded(institution, http)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def mock_server(respond):
    """`respond(request)` gives a status, a body and headers, or None to hang up unanswered."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            request = SimpleNamespace(verb=self.command, path=self.path, headers=self.headers)
            request.body = body
            seen.append(request)
            if (response := respond(request)) is None:
                return
            status, content, headers = response
            self.send_response(status)
            for name, value in {"content-length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", seen=seen)
        finally:
            server.shutdown()
