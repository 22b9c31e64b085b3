import subprocess
import sys
import traceback

import pytest

from dpsurv_gateway.config import load_config
from dpsurv_gateway.errors import InvalidConfiguration
from dpsurv_gateway.schema import Category, Number
from tests.institutions import write_config
from tests.registry.tables import TIME, dataset


@pytest.fixture
def edited(tmp_path):
    def load(old="", new=""):
        path = write_config(tmp_path)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))
        return load_config(path)

    return load


def test_paths_are_relative_to_the_file(edited, tmp_path):
    config = edited()
    assert config.ledger == f"sqlite:///{tmp_path}/ledger.db"
    assert config.anchor.parent == config.signing_key.parent == tmp_path
    assert config.datasets["breast"].address().path == tmp_path / "registry.db"
    assert config.policy_of("breast").extends == "research"
    assert config.datasets["breast"].public_schema().columns == {
        "age": Number(bounds=(18, 100)),
        "therapy": Category(levels=("none", "hormonal")),
    }


def test_a_file_saved_on_windows_is_the_same(edited):
    clean = edited()
    clean.path.write_bytes(b"\xef\xbb\xbf" + clean.path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_config(clean.path).datasets == clean.datasets == edited("10000", '"10000"').datasets


def test_loading_imports_no_polars(tmp_path):
    code = "import sys; from dpsurv_gateway.config import *; load_config(sys.argv[1]); "
    code += "sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, write_config(tmp_path)]).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizen", r"datasets.breast.time: .*did you mean 'horizon'"),
        ("bounds = [18, 100]", "", r"columns.age: give either bounds"),
        ("bounds", "bound", r"columns.age: .*did you mean 'bounds'"),
        ("[18, 100]", "[100, 18]", "lower bound"),
        ("[18, 100]", "[18, inf]", "finite"),
        ("[18, 100]", "[0,5, 100]", "two numbers"),
        ("10000", "true", "max_people: must be a number"),
        ('"hormonal"', '" None"', "stands for both"),
        ('["alive"]', '["DEAD"]', "both censored and event"),
        ("age =", "age-at-dx =", "age_at_dx = { column = 'age-at-dx'"),
        ("age =", "in =", "cannot spell 'in'"),
        ("epsilon = 10", "epsilon = 0", "budget: "),
        ('column = "months"', 'start = "dx"', "both start and end"),
        ('unit = "months"', "cutoff = 2020-01-01", "needs dates"),
        ('unit = "months"', 'cutoff = "01/02/2020"', "year first"),
        ("person =", 'date_format = "%d/%m/%y"\nperson =', "century"),
        ("person =", 'url_env = "X"\nperson =', "either url"),
        ('policy = "ours"', 'policy = "our"', r"breast.policy: .*did you mean 'ours'"),
        ("extends", 'analyses = ["cocks"]\nextends', "unknown analysis 'cocks'"),
        ("extends", 'covariates = ["aeg"]\nextends', r"covariates: .*did you mean 'age'"),
        ("ledger.db", "registry.db", "cannot share a file"),
        ("sqlite:///ledger.db", "sqlite://", "must name a file"),
        ("[datasets.breast]", "[dataset.breast]", "did you mean 'datasets'"),
        ("sqlite:///registry.db", "postgresql://u:top@secret@h/d", "%40"),
        ("sqlite:///registry.db", "postgresql://u:secret/d", "not a database URL"),
    ],
)
def test_a_mistake_is_named_with_its_place(edited, old, new, message):
    with pytest.raises(InvalidConfiguration, match=message) as caught:
        edited(old, new)
    assert "dpsurv.toml" in str(caught.value)
    assert "secret" not in "".join(traceback.format_exception(caught.value)[-1:])


def test_a_url_from_the_environment_is_needed_only_to_read(edited, monkeypatch):
    config = edited('url = "sqlite:///registry.db"', 'url_env = "REGISTRY"')
    with pytest.raises(InvalidConfiguration, match="REGISTRY is not set"):
        config.datasets["breast"].address()
    monkeypatch.setenv("REGISTRY", "postgresql://u:secret@h/d?sslpassword=secret")
    breast = config.datasets["breast"]
    assert "secret" not in f"{config} {breast.address()} {breast.source_identity()}"


def test_one_table_has_one_identity_however_it_is_spelled(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "r.db")
    tables = [
        [
            (f"sqlite:///{tmp_path}/r.db", "patients"),
            (f"sqlite+pysqlite:///{tmp_path}/x/../link.db?timeout=3", 'main."PATIENTS"'),
            (f"sqlite:///file:{tmp_path}/r.db?uri=true&mode=ro", "[patients]"),
        ],
        [
            ("postgresql://a:b@localhost/reg", "patients"),
            ("postgresql+psycopg://c@127.0.0.1:5432/reg?sslmode=require", "public.patients"),
            ("postgres://reg@/?host=/run/postgresql", "reg.public.patients"),
        ],
        [("mysql://a@DB.example/reg", "patients"), ("mariadb://db.example:3306/x", "reg.patients")],
        [("trino://a@h/c/s", "t"), ("trino://h:8080/c", "s.t"), ("trino://h/x/y", "c.s.t")],
        [("postgresql://localhost/reg", "other.patients")],
        [("postgresql://localhost:5433/reg", "patients")],
        [("postgresql://localhost/other", "patients")],
    ]
    identities = [{dataset(u, table=t).source_identity() for u, t in same} for same in tables]
    assert [len(same) for same in identities] == [1] * len(tables)
    assert len(set.union(*identities)) == len(tables)


def test_the_digest_follows_the_snapshot_and_nothing_else():
    def digest(url="postgresql://a:b@h/d", levels="xy", **changes):
        columns = {"arm": {"levels": list(levels)}}
        return dataset(url, columns=columns, **changes).definition_digest()

    assert digest() == digest("postgresql://c:d@h/d", budget={"epsilon": 1}, policy="research")
    changed = [
        digest(),
        digest(levels="yx"),
        digest(table="other"),
        digest(max_people=5),
        digest(keep={"first": "n"}),
        digest(time=TIME | {"missing": 9999}),
    ]
    assert len(set(changed)) == len(changed)
