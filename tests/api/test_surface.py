"""Whatever is public stays for ever, so it changes only on purpose."""

import pyarrow as pa

import reco


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_exports():
    calls = {
        "diff",
        "generate",
        "import_lists",
        "open",
        "publish",
        "pull",
        "recommend",
        "run",
        "similar",
        "split",
        "suggest",
        "tune",
    }
    assert public(reco) == calls | {"InputError", "LiveGraph", "RecoError", "Result", "RunError"}
    assert all(callable(getattr(reco, name)) for name in public(reco))


def test_importing_everything_spares_the_built_in_open():
    names = {}
    exec("from reco import *", names)
    assert public(reco) - set(names) == {"open"}


def test_a_result(tmp_path):
    table = pa.table({"user_id": [1, 1, 2], "cause_id": [10, 20, 10]})
    lists = reco.similar(table, tmp_path / "lists")
    result = reco.recommend(table, tmp_path / "out", lists=lists.path)
    assert public(result) == {
        *("path", "sources", "settings", "counts", "show", "to_arrow", "to_pandas"),
        *("explain", "evaluate", "export", "report", "plot", "plot_neighbourhood", "recommend"),
    }
    assert "lists_of" not in result._repr_html_()
    again = reco.recommend(table, tmp_path / "again", **result.settings)
    assert again.to_arrow() == result.to_arrow()
