import pyarrow as pa

import reco


def test_importing_everything_spares_the_built_in_open():
    names = {}
    exec("from reco import *", names)
    assert {name for name in dir(reco) if not name.startswith("_")} - set(names) == {"open"}


def test_the_settings_of_a_result_are_keywords_that_make_it_again(tmp_path):
    table = pa.table({"user_id": [1, 1, 2], "cause_id": [10, 20, 10]})
    lists = reco.similar(table, tmp_path / "lists")
    result = reco.recommend(table, tmp_path / "out", lists=lists.path)
    assert "lists_of" not in result._repr_html_()
    again = reco.recommend(table, tmp_path / "again", **result.settings)
    assert again.to_arrow() == result.to_arrow()
