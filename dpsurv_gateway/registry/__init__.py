"""The registry: its declared rules, its SQL source, its snapshot and the filters on it."""
