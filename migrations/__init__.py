"""The ledger's Alembic revisions, installed as `dpsurv_migrations`."""
