"""The OpenDP constructors behind the gateway, to compose with the library's own.

Nothing here checks a policy or charges a budget. Importing it turns on OpenDP's `contrib` and
`honest-but-curious` features. See docs/opendp.md.
"""

from dpsurv_gateway.chains.bounded_sum import Block, Summand, make_bounded_sum, then_bounded_sum
from dpsurv_gateway.chains.cohort import Cohort, People, cohort_space
from dpsurv_gateway.chains.exact_cox import (
    make_information_trace,
    make_log_likelihood_ratio,
    make_score_norm,
    then_information_trace,
    then_log_likelihood_ratio,
    then_score_norm,
)
from dpsurv_gateway.chains.hazard_tree import make_hazard_tree, then_hazard_tree, tree_nodes
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.rounds import Rounds, make_rounds, then_rounds
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.schema import CENSORED, COMPETING, EVENT, Category, Number, Schema
from dpsurv_gateway.terms import parse_factor, parse_terms

__all__ = [
    "CENSORED",
    "COMPETING",
    "EVENT",
    "Block",
    "Category",
    "Cohort",
    "Groups",
    "Number",
    "People",
    "Privacy",
    "Rounds",
    "Schema",
    "Summand",
    "cohort_space",
    "make_bounded_sum",
    "make_hazard_tree",
    "make_information_trace",
    "make_log_likelihood_ratio",
    "make_rounds",
    "make_score_norm",
    "parse_factor",
    "parse_terms",
    "then_bounded_sum",
    "then_hazard_tree",
    "then_information_trace",
    "then_log_likelihood_ratio",
    "then_rounds",
    "then_score_norm",
    "tree_nodes",
]
