import pandas
import pyarrow as pa
import pytest

import reco


def test_importing_everything_spares_the_built_in_open():
    names = {}
    exec("from reco import *", names)
    assert {name for name in dir(reco) if not name.startswith("_")} - set(names) == {"open"}


def test_the_settings_of_a_result_are_keywords_that_make_it_again(tmp_path):
    table = pa.table({"user_id": [1, 1, 2], "cause_id": [10, 20, 10]})
    lists = reco.similar(table, tmp_path / "lists")
    result = reco.recommend(table, tmp_path / "out", lists=lists.path)
    again = reco.recommend(table, tmp_path / "again", **result.settings)
    assert again.to_arrow() == result.to_arrow()


@pytest.mark.parametrize(
    ("given", "scores"),
    [
        (pandas.Series({"A": 1, "B": 5}), {"Y": 5, "X": 1}),
        (pandas.Series(["A", "B", "B"]).value_counts(), {"Y": 2, "X": 1}),
        (pandas.Series(["A", "B"]), {"X": 1, "Y": 1}),
        (pandas.DataFrame({"id": ["A", "Z", "B"]}).query("id != 'Z'")["id"], {"X": 1, "Y": 1}),
        (pandas.Index(["B"]), {"Y": 1}),
        (pa.array(["B"]), {"Y": 1}),
    ],
)
def test_a_series_of_numbers_holds_weights_by_id_and_one_of_text_holds_ids(given, scores):
    lists = reco.import_lists(pa.table({"a": ["A", "B"], "b": ["X", "Y"], "score": [1, 1]}))
    found = lists.recommend(given)
    assert list(zip(*found.select([0, 2]).to_pydict().values(), strict=True)) == [*scores.items()]


def test_a_frame_s_column_of_integer_ids_holds_no_weights():
    log = pandas.DataFrame({"user_id": [1, 1, 2], "cause_id": [10, 20, 10]})
    basket = log[log.user_id == 2].cause_id
    assert reco.similar(log).recommend(basket)["cause_id"].to_pylist() == [20]


def test_names_may_be_a_frame():
    lists = reco.similar(pa.table({"user_id": [1, 1], "cause_id": [10, 20]}))
    named = reco.open(lists.path, names=pandas.DataFrame({"id": [10, 20], "name": ["a", "b"]}))
    assert named.show("a")["similar_cause_name"].to_pylist() == ["b"]
