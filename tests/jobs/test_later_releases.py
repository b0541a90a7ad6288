"""What a later release may add without disowning the results of this one."""

import dataclasses

import pyarrow as pa
import pytest

import reco
from reco.config import jobs
from reco.config.execution import Execution
from reco.config.options import option
from reco.config.similar import Similar
from reco.engine.runner import run_job
from reco.jobs.similar import similar_job
from reco.storage import manifest

MEMBERSHIPS = pa.table({"user_id": [1, 1], "cause_id": [10, 20]})


def test_a_new_option_leaves_the_guard_on(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(Similar):
        damping: float = option(0.5, "")

    def run(overwrite=False, **options):
        job = similar_job(MEMBERSHIPS, Later(top=3, **options))
        run_job(job, str(tmp_path), Execution(overwrite=overwrite))

    reco.similar(pa.concat_tables([MEMBERSHIPS] * 2), tmp_path, top=3)
    monkeypatch.setitem(jobs.OPTIONS, "similar", Later)
    with pytest.raises(reco.InputError, match=r"made with damping = 0\.5, not 0\.0"):
        run(damping=0)
    with pytest.raises(reco.InputError, match="--max-drop 40% refuses"):
        run(overwrite=True)


@pytest.mark.parametrize("record", ["Manifest", "Part"])
def test_a_new_field_of_the_manifest(tmp_path, monkeypatch, record):
    reco.similar(MEMBERSHIPS, tmp_path)
    base = getattr(manifest, record)
    later = dataclasses.make_dataclass(record, [("new", int, 7)], bases=(base,), frozen=True)
    monkeypatch.setattr(manifest, record, later)
    loaded = manifest.load_manifest(str(tmp_path / "manifest.json"))
    assert (loaded if record == "Manifest" else loaded.parts[0]).new == 7
