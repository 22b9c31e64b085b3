import pytest

from tests.accountant.harness import Clock, Site, declare


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    on_disk = f"sqlite:///{tmp_path}/ledger.db"
    url = on_disk if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    return Site(url, tmp_path / "ledger.anchor", tmp_path / "ledger.key")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def ledger(site, clock):
    """An open ledger with the dataset `breast` on a pure budget of 1."""
    with site.open(clock=clock) as opened:
        declare(opened)
        yield opened
