"""The job files in jobs/ that add up lists. The video site's is tested with Redis."""

import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests import oracle, sums_oracle
from tests.oracle import listed

JOBS = Path(__file__).parents[2] / "jobs"
ROWS = oracle.rows_of(A={1, 2, 3}, B={1, 2}, C={2, 4}, D={5})


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data" / "memberships").mkdir(parents=True)
    pq.write_table(oracle.table_of(ROWS), "data/memberships/all.parquet")
    return tmp_path / "data"


def test_for_each_user(data):
    reco.run(JOBS / "for-each-user.toml")
    rows, lists = [(*row, 1) for row in ROWS], listed(reco.open("out/learned"))
    found = listed(reco.open("out/for-each-user"))
    assert found == sums_oracle.recommend(rows, lists, fill=True)
    assert [(cause, because) for user, cause, _, _, because in found if user == 3] == [
        ("B", "A"),
        ("C", "A"),
        ("D", None),
    ]


def test_factors(data):
    (data / "factors").mkdir()
    users = {"user_id": [3], "vector": [[1.0, 2.0]]}
    causes = {"cause_id": ["A", "C", "D"], "vector": [[9.0, 9.0], [1.0, 0.0], [0.5, 1.0]]}
    pq.write_table(pa.table(users), data / "factors" / "users.parquet")
    pq.write_table(pa.table(causes), data / "factors" / "causes.parquet")
    reco.run(JOBS / "factors.toml")
    found = listed(reco.open("out/by-factors"))
    assert [row[1:4] for row in found if row[0] == 3] == [
        ("D", 1, 2.5),
        ("C", 2, 1),
        ("B", 3, -0.6),
    ]
    assert [row[1] for row in found if row[0] == 5] == ["A", "B", "C"]


def test_friends_of_friends(data):
    lines = ["trust,follower,followed", "1,a,b", "1,a,d", "0.75,b,c", "0.5,d,c", "1,d,e", "9,b,a"]
    (data / "follows.csv").write_text("\n".join(lines))
    reco.run(JOBS / "friends-of-friends.toml")
    assert listed(reco.open("out/friends-of-friends")) == [("a", "c", 1, 1.25)]


def test_active_contacts_night_after_night(data, monkeypatch):
    start, log = 1_700_000_000, ["contact_id,page_id,time,event"]

    def night(number, *visits):
        now = start + number * 86400
        if visits:
            log.extend(f"{contact},{page},{now - 60},{event}" for contact, page, event in visits)
            (data / "visits.csv").write_text("\n".join(log))
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now)
            reco.run(JOBS / "active-contacts.toml")
        rows = listed(reco.open("out/pages"))
        return [(row[0], row[1], (row[5].timestamp() - start) / 86400) for row in rows]

    browsing = [("bob", page, "view") for page in ("home", "plans", "faq")]
    first = night(0, *browsing, ("ann", "home", "signup"), ("cy", "faq", "view"))
    assert first == [("ann", "plans", 0), ("ann", "faq", 0)]
    assert night(0.5) == first
    second = night(2, ("cy", "faq", "order"))
    assert second == [*first, ("cy", "plans", 2), ("cy", "home", 2)]
    assert night(4, ("ann", "plans", "order")) == [("ann", "faq", 4), *second[2:]]
    del log[2:]
    with pytest.raises(reco.InputError, match="max_drop"):
        night(5, ("bob", "faq", "order"))
