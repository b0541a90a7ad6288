"""`explain` on `similar` results with two sides, row filters and catalogue rules."""

from itertools import permutations

import numpy as np
import pyarrow.csv
import pytest

import reco
from tests import oracle

pytestmark = pytest.mark.slow

LOG = """user_id,cause_id,event,rating,day
1,A,view,9,2024-03-01
2,A,view,9,2024-03-01
3,A,buy,9,2024-03-01
1,B,buy,9,2024-03-01
3,B,buy,9,2024-03-01
1,C,view,2,2024-03-01
9,C,view,9,2024-03-01
1,D,view,9,2024-01-01
1,H,view,9,2024-01-01
1,E,view,9,2024-03-01
1,F,view,9,2024-03-01
9,G,buy,9,2024-03-01
"""
ITEMS = """id,category,price,in_stock
A,tea,5,yes
B,tea,500,yes
C,cups,5,no
D,,5,yes
F,tea,5,yes
"""
SIDES = {"from_where": "event=view", "to_where": "event=buy"}
TIMED = {"time_column": "day"}


@pytest.fixture
def similar(tmp_path):
    def run(log=LOG, **options):
        (tmp_path / "log.csv").write_text(log)
        (tmp_path / "items.csv").write_text(ITEMS)
        if options.keys() & {"only", "same", "different"}:
            options["items"] = tmp_path / "items.csv"
        return reco.similar(tmp_path / "log.csv", tmp_path / "out", **options)

    return run


@pytest.mark.parametrize(
    ("options", "reasons"),
    [
        (
            {"where": ["event!=cart", "rating>=7"], "since": "2024-02-01", **TIMED},
            {
                "AC": "they have no members in common after --where rating>=7",
                "AD": "D has no row after --since 2024-02-01",
                "AG": "they have no members in common",
                "AZ": "Z is not in the input",
            },
        ),
        ({"where": "rating>0", "max_memberships": 2}, {"AC": "they have no members in common"}),
        ({"until": "2024-02-01", **TIMED}, {"DA": "A has no row after --until 2024-02-01"}),
        (
            {"measure": "cosine", "event_column": "event", "event_weights": "view=2"},
            {"AB": "B has no row after --event-weights view=2"},
        ),
        (
            SIDES,
            {
                "BA": "B has no row that meets --from-where event=view",
                "AC": "C has no row that meets --to-where event=buy",
                "EA": "they have no members in common",
            },
        ),
        (
            {"only": ["price<100", "in_stock"]},
            {
                "AB": "it does not meet --only price<100",
                "EC": "it does not meet --only in_stock",
                "AE": "--items lacks E, which therefore fails every rule",
            },
        ),
        (
            {"same": "category"},
            {
                "AC": "--same category forbids it, as they have 'tea' and 'cups'",
                "AD": "D has no value in --items for --same category",
                "DA": "D has no value in --items for --same category",
                "EA": "--items lacks E, so under --same category it has no list",
            },
        ),
        ({"different": "category"}, {"AF": "--different category forbids it, as both have 'tea'"}),
    ],
)
def test_the_filter_or_rule_that_kept_a_pair_out_is_named(similar, options, reasons):
    result = similar(**options)
    for (one, other), reason in reasons.items():
        answer = result.explain(one, other)
        assert answer.verdict == f"{other} is not in the list of {one}: {reason}."
        assert not answer.warnings


def test_a_catalogue_that_has_gone_gives_a_warning(similar, tmp_path):
    result = similar(same="category")
    (tmp_path / "items.csv").unlink()
    [warning] = result.explain("A", "C").warnings
    assert warning.startswith("The --items file could not be checked.")


def test_a_frame_is_read_again_with_other_filters(tmp_path):
    frame = pyarrow.csv.read_csv(pyarrow.py_buffer(LOG.encode()))
    result = reco.similar(frame, tmp_path / "out", where="rating>=7", **SIDES)
    assert result.explain("A", "B", source=frame).common == 1
    verdict = result.explain("C", "B", source=frame).verdict
    assert verdict.endswith("no members in common after --where rating>=7.")


def test_each_size_names_its_side(similar):
    answer = similar(measure="tversky", alpha=0.5, beta=0.25, **SIDES).explain("A", "B")
    assert answer.steps == [
        ("a = 2", "members of A, by --from-where event=view"),
        ("b = 2", "members of B, by --to-where event=buy"),
        ("c = 1", "members in common"),
        (
            "tversky",
            "c / (c + α·(a − c) + β·(b − c)) = 1 / (1 + 0.5·(2 − 1) + 0.25·(2 − 1)) = 0.571429",
        ),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"measure": "lift", **SIDES},
        {"measure": "lift", "of": "users", "min_members": 9, **SIDES},
        {"measure": "asymmetric-cosine", "alpha": 0.3, "to_where": "event=buy"},
        {"measure": "rp3beta", "beta": 0.3, "max_memberships": 4, "min_members": 5, **SIDES},
        {"measure": "cosine", "event_column": "event", "event_weights": "view=1,buy=5"},
    ],
)
def test_explanations_agree_with_the_job(similar, options):
    random = np.random.default_rng(3)
    columns = (random.choice(of, 90) for of in (14, 6, ["view", "buy", "cart"]))
    lines = (f"{user},{cause},{event}\n" for user, cause, event in zip(*columns, strict=True))
    result = similar("user_id,cause_id,event\n" + "".join(lines), top=3, **options)
    listed = {row[:2]: row[2:] for row in oracle.listed(result)}
    pairs = list(permutations(range(4), 2))
    assert listed.keys() & pairs
    for pair in pairs:
        answer = result.explain(*pair)
        assert not answer.warnings
        assert "should be" not in answer.verdict
        if pair in listed:
            assert (answer.rank, answer.score, answer.common) == pytest.approx(listed[pair])
