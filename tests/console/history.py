"""The demo registry after some weeks of work, made by turning the ledger's clock back."""

from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from unittest import mock

from accountant.ledger import Ledger
from dpsurv_gateway import demo_registry, institution
from dpsurv_gateway.config import load_config
from dpsurv_gateway.errors import PolicyViolation
from dpsurv_gateway.gateway import Gateway

POLICY = """
[policies.registry]
extends = "research"
description = "Research use, with a purpose for every request."
max_query_epsilon = 3
approval_above_epsilon = 2
require_purpose = true
"""
ENDOCRINE = {"project": "endocrine-outcomes", "purpose": "Survival under hormonal therapy"}
STAGING = {"project": "stage-at-diagnosis", "purpose": "Survival by stage"}
ANNUAL = {"purpose": "Annual report"}

# Days ago, analyst, analysis and arguments.
WORK = [
    (26, 1, "describe", {"epsilon": 1, **ENDOCRINE}),
    (24, 1, "logrank_test", {"by": "therapy", "epsilon": 1, **ENDOCRINE}),
    (24, 2, "kaplan_meier", {"by": "therapy", "epsilon": 1.5, **ENDOCRINE}),
    (21, 3, "logrank_test", {"by": "stage", "epsilon": 1, **STAGING}),
    (19, 3, "kaplan_meier", {"by": "stage", "epsilon": 2, **STAGING}),
    (18, 4, "kaplan_meier", {"epsilon": 1}),
    (18, 4, "kaplan_meier", {"epsilon": 1, **ANNUAL}),
    (14, 1, "cox", {"terms": ["therapy", "stage", "age"], "epsilon": 2, **ENDOCRINE}),
    (12, 2, "two_sample_test", {"by": "therapy", "where": "age >= 50", "epsilon": 1, **ENDOCRINE}),
    (9, 3, "cumulative_incidence", {"by": "stage", "epsilon": 1.5, **STAGING}),
    (6, 4, "nelson_aalen", {"epsilon": 1.5, **ANNUAL}),
    (5, 1, "logrank_test", {"by": "therapy", "where": "stage == 'II'", "epsilon": 2, **ENDOCRINE}),
    (2, 2, "logrank_test", {"by": "therapy", "epsilon": 1, **ENDOCRINE}),
    (2, 4, "cox", {"terms": ["age"], "epsilon": 4, **ANNUAL}),
    (1, 3, "logrank_test", {"by": "stage", "where": "age < 50", "epsilon": 1.5, **STAGING}),
    (1, 2, "cox", {"terms": ["therapy", "stage", "size_mm"], "epsilon": 2.5, **ENDOCRINE}),
]


def busy_registry(folder):
    """The configuration's path, and a token for steward-1."""
    config = demo_registry.create(folder, policy="registry", epsilon=8, delta=1e-6)
    config.write_text(config.read_text() + POLICY)
    today = datetime.now(UTC).replace(hour=8, minute=12)
    now = today - timedelta(28)
    with (
        mock.patch.object(institution, "Ledger", partial(Ledger, clock=lambda: now)),
        closing(institution.Institution(load_config(config), operator="steward-1")) as site,
    ):
        steward = site.as_operator()
        _admit(steward, ends=today.date() + timedelta(300))
        token = steward.issue_token("steward-1").secret
        for turn, (days, number, analysis, arguments) in enumerate(WORK):
            now = today - timedelta(days, minutes=-29 * turn)
            analyst = Gateway(site, site.ledger.users.get(f"analyst-{number}"))
            with suppress(PolicyViolation):
                analyst.run("breast", analysis, arguments)
    return config, token


def _admit(steward, ends):
    steward.add_user("steward-1", roles=["steward"])
    for number in range(1, 5):
        steward.add_user(f"analyst-{number}", roles=["analyst"], datasets=["breast"])
    steward.set_budget("breast", epsilon=10, reason="Second study approved by the ethics board")
    steward.set_reserve("breast", epsilon=3, reason="Held for next year's statutory report")
    for name, members, protocol, epsilon in (
        (ENDOCRINE["project"], ["analyst-1", "analyst-2"], "REC 26/114", 6),
        (STAGING["project"], ["analyst-3"], "REC 26/131", 4),
    ):
        terms = {"members": members, "protocol": protocol, "ends": ends, "epsilon": epsilon}
        steward.add_project(name, dataset="breast", **terms)
