"""Rule models, the decision function and the shipped policies. Pure: there is no database here."""

from policies.documents import PolicyError
from policies.resolution import DEFAULT, SHIPPED, resolve
from policies.rules import Policy

__all__ = ["DEFAULT", "SHIPPED", "Policy", "PolicyError", "resolve"]
