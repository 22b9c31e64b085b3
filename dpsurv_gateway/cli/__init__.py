"""The `dpsurv` command. Only the command that was asked for is imported, so that it starts fast."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import typer

from dpsurv_gateway.analyses import CATALOG
from dpsurv_gateway.cli.console import print_json, say


class Command(NamedTuple):
    """`home` is `module.function`. With an `argument`, that function makes the command from it."""

    summary: str
    home: str
    argument: str | None = None

    def load(self) -> Callable[..., Any]:
        module, name = self.home.split(".")
        function: Callable[..., Any] = getattr(import_module(f"{__name__}.{module}"), name)
        return function(self.argument) if self.argument else function


class Group(NamedTuple):
    summary: str
    commands: "dict[str, Command | Group]"


def _analyses(maker: str) -> dict[str, Command | Group]:
    return {
        name.replace("_", "-"): Command(summary, f"analysis_commands.{maker}", name)
        for name, summary in CATALOG.items()
    }


def _operation(name: str, summary: str) -> Command:
    return Command(summary, "operation_commands.command", name)


PANELS: dict[str, dict[str, Command | Group]] = {
    "Start here": {
        "demo": Command("See it work on a synthetic registry.", "demo.demo"),
        "datasets": _operation("datasets", "List the datasets and their columns."),
        "budget": Command("Show what is spent and what is left.", "operation_commands.budget"),
    },
    "Analyses (charged)": _analyses("run")
    | {"across-sites": Command("Run a test across several gateways.", "sites.across_sites")},
    "Before and after paying (free)": {
        "plan": Group(
            "Price a request, and predict its power or interval width.",
            _analyses("plan")
            | {"batch": Command("Price several requests.", "analysis_commands.plan_batch")},
        ),
        "practice": Group("Run an analysis on synthetic people.", _analyses("practice")),
        "policy": Group(
            "Read a dataset's policy.",
            {"show": Command("Print the rules in plain words.", "operation_commands.policy")},
        ),
        "releases": _operation("releases", "List stored releases."),
        "release": _operation("release", "Show a stored release."),
        "whoami": _operation("me", "Show your name, roles and datasets."),
    },
    "Stewards": {
        "import": Command("Put an extract into a SQLite registry.", "registry.import_"),
        "init": Command("Draft a configuration for a table.", "registry.init"),
        "check": Command("Check a configuration against its tables.", "registry.check"),
        "serve": Command("Run the server and its console.", "server.serve"),
        "refresh": _operation("refresh", "Read a table again, as a new data version."),
        "status": _operation("status", "Show which data is served, and any failed load."),
        "set-budget": _operation("set_budget", "Raise or lower a budget."),
        "set-reserve": _operation("set_reserve", "Hold back part of a budget."),
        "user": Group(
            "Admit and change users.",
            {
                "list": _operation("users", "List the users."),
                "add": _operation("add_user", "Admit a user."),
                "change": _operation("change_user", "Change or disable a user."),
            },
        ),
        "token": Group(
            "Issue and revoke tokens.",
            {
                "list": _operation("tokens", "List the tokens."),
                "issue": _operation("issue_token", "Make a token for a user."),
                "revoke": _operation("revoke_token", "Revoke a token at once."),
            },
        ),
        "project": Group(
            "Give projects an allowance.",
            {
                "list": _operation("projects", "List the projects."),
                "add": _operation("add_project", "Start a project."),
                "change": _operation("change_project", "Change or end a project."),
            },
        ),
        "approval": Group(
            "Decide the requests that wait.",
            {
                "list": _operation("approvals", "List the requests."),
                "approve": _operation("approve", "Let a request run once."),
                "deny": _operation("deny", "Refuse a request."),
            },
        ),
    },
    "Auditors": {
        "audit": Group(
            "Read and verify the ledger.",
            {
                "log": _operation("audit_log", "List the newest entries."),
                "spend": _operation("audit_spend", "Sum the spend by analyst, project or day."),
                "verify": Command("Verify the ledger or an export.", "audit.verify"),
                "export": Command("Write every entry as JSON lines.", "audit.export"),
                "checkpoint": _operation("audit_checkpoint", "Sign the newest entry."),
                "report": Command("Write one page for an ethics board.", "report.report"),
                "reconcile": Command("Restart after a restored backup.", "audit.reconcile"),
            },
        )
    },
}

# Scripts can tell these apart. Any other failure exits with 1.
EXIT_CODES = {
    "InvalidRequest": 2,
    "InvalidConfiguration": 2,
    "PolicyViolation": 3,
    "BudgetExceeded": 4,
    "Unavailable": 5,
}


def _app(summary: str) -> typer.Typer:
    # A rich traceback would print local variables, and those can hold patients' values.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        callback=lambda: None,
    )


def _mount(
    app: typer.Typer, commands: dict[str, Command | Group], words: list[str], panel: str | None
) -> None:
    for name, entry in commands.items():
        chosen = bool(words) and words[0].replace("_", "-") == name
        if chosen and isinstance(entry, Group):
            group = _app(entry.summary)
            _mount(group, entry.commands, words[1:], None)
            app.add_typer(group, name=words[0])
        elif chosen and isinstance(entry, Command):
            function = entry.load()
            app.command(words[0], help=function.__doc__ or entry.summary)(function)
        else:
            app.command(name, help=entry.summary, rich_help_panel=panel)(lambda: None)


def main(arguments: Sequence[str] | None = None) -> None:
    # The matrices are tiny, so starting BLAS's threads costs more than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting among the libraries' objects, on import and at exit, is a third of a command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    words = list(sys.argv[1:] if arguments is None else arguments)
    app = _app("Differentially private survival analysis on a SQL registry.")
    for panel, commands in PANELS.items():
        _mount(app, commands, words, panel)
    try:
        app(words, prog_name="dpsurv")
    except Exception as error:
        from dpsurv_gateway.errors import GatewayError

        if not isinstance(error, GatewayError | OSError):
            raise
        _fail(error, as_json="--json" in words)


def _fail(error: Exception, *, as_json: bool) -> NoReturn:
    if as_json:
        print_json({"error": type(error).__name__, "message": str(error)})
    else:
        say(f"{type(error).__name__}: {error}", "red", stderr=True)
    codes = (EXIT_CODES.get(kind.__name__) for kind in type(error).__mro__)
    sys.exit(next(filter(None, codes), 1))
