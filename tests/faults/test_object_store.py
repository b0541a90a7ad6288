import pytest

import reco
from reco.storage import files
from tests import oracle
from tests.faults.scene import expected
from tests.s3_server import KEY, SECRET, s3, s3_server  # noqa: F401


@pytest.mark.parametrize("outside", [False, True])
def test_resuming_under_other_keys(scene, s3, outside, tmp_path, monkeypatch):  # noqa: F811
    (current := tmp_path / "current").mkdir()
    monkeypatch.chdir(current)
    with_keys = s3.replace("://", f"://{KEY}:{SECRET}@")

    def place(root, query=""):
        scene.out = f"{root}/out{query}"
        return {"scratch": f"{root}/scratch{query}" if outside else None}

    finished = scene.stop_in("compare", **place(with_keys, "?region=us-east-1"))
    stored = files.list_files(s3)
    assert any("/checkpoints/" in entry.uri for entry in stored)
    for entry in stored:
        assert SECRET.encode() not in files.read(entry.uri).to_pybytes()
    with pytest.raises(reco.InputError, match="is unfinished"):
        reco.open(scene.out)

    oracle.assert_same(oracle.listed(scene.run(**place(s3))), expected())
    assert not finished & set(scene.script.tasks("started"))
    left = {entry.uri.removeprefix(s3).partition("part-")[0] for entry in files.list_files(s3)}
    assert left == {"/out/lists/", "/out/manifest.json"}
    assert not list(current.iterdir())
