"""`dpsurv demo`: a steward, an analyst and an auditor on a synthetic registry."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

import dpsurv_gateway as dpsurv
from dpsurv_gateway.cli.console import JsonOption, console, print_json, say
from dpsurv_gateway.cli.operation_commands import show
from dpsurv_gateway.demo_registry import PATIENTS, create
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.quotes import Refusal

_NULL = {"age": 0.0, "therapy[hormonal]": 0.0}


def demo(
    folder: Annotated[
        Path | None, typer.Option(help="Keep a registry with an unspent budget in this folder.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the tests on a synthetic registry, meet the policy and the budget, and audit it all."""
    if folder:
        config = create(folder, policy="research", epsilon=10, delta=1e-6)
        message = f"Made {config}. Try: cd {folder} && dpsurv datasets"
        print_json({"config": config}) if as_json else say(message)
        return
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        config = create(scratch, policy="tests-only", epsilon=3)
        _tour(stack.enter_context(dpsurv.open(config, user="demo")), as_json)


def _tour(gateway: Gateway, as_json: bool) -> None:
    breast = gateway.dataset("breast")

    def request(analysis: str, **arguments: Any) -> tuple[str, Callable[[], object]]:
        call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        return f"breast.{analysis}({call})", lambda: getattr(breast, analysis)(**arguments)

    steps: dict[str, tuple[str, Callable[[], object]]] = {
        f"A steward describes a registry of {PATIENTS:,} invented patients": (
            'gateway.dataset_info("breast")',
            lambda: gateway.dataset_info("breast"),
        ),
        "Does each year of age raise the hazard by 2%, or not at all?": request(
            "likelihood_ratio_test", beta0={"age": 0.0}, beta1={"age": 0.02}, epsilon=1
        ),
        "Do age and therapy matter at all?": request("score_test", beta0=_NULL, epsilon=1),
        "Over 50, does the hazard differ by therapy?": request(
            "two_sample_test", by="therapy", where="age >= 50", epsilon=0.75
        ),
        "The policy allows tests only": request("kaplan_meier", by="therapy", epsilon=0.25),
        "The budget cannot be overspent": request("logrank_test", by="stage", epsilon=1),
        "What is left can be spent exactly": request("logrank_test", by="stage", epsilon=0.25),
        "The budget is now gone": ("breast.budget()", breast.budget),
        "Asking the same again is free": request("score_test", beta0=_NULL, epsilon=1),
        "An auditor reads the trail": ("gateway.audit_log()", gateway.audit_log),
    }
    record = []
    for number, (heading, (call, step)) in enumerate(steps.items(), 1):
        try:
            outcome = step()
        except (dpsurv.PolicyViolation, dpsurv.BudgetExceeded) as error:
            outcome = Refusal.of(error)
        record.append({"step": heading, "call": call, "outcome": outcome})
        if as_json:
            continue
        say(f"\n{number}. {heading}", "bold cyan")
        say(f">>> {call}\n", "green")
        if isinstance(outcome, Refusal):
            console().print(f"{outcome.error}: {outcome.message}", style="yellow")
        else:
            show(outcome, as_json=False)
    verified = gateway.audit_verify()
    if as_json:
        print_json({"steps": record, "verified": verified})
    else:
        say(f"\nThe chain of {verified.entries} entries verifies.", "bold green")
        say("For a registry to query yourself: dpsurv demo --folder my-demo")
