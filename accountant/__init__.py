"""Exact privacy amounts and the ledger that holds them. It knows nothing of what is measured.

Start at `accountant.ledger.Ledger`. Nothing is imported here, so `accountant.amounts` stays light.
"""
