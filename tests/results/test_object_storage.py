import pyarrow as pa
import pytest

import reco
from reco.storage import files
from tests.results.folders import recommend_part, write_folder
from tests.s3_server import s3, s3_server  # noqa: F401


def test_every_way_of_looking_works_on_an_object_store(s3):  # noqa: F811
    source = pa.table({"user_id": [n // 10 for n in range(100)], "cause_id": [*range(10)] * 10})
    train, test = reco.split(source, f"{s3}/split")
    part = recommend_part({user: list(range(10)) for user in range(10)})
    files.write(f"{s3}/names.csv", [b"id,name\n0,Owls\n"])
    out = write_folder(f"{s3}/out", [part], "recommend", sources=[train])
    result = reco.open(out, f"{s3}/names.csv")

    assert result.show(3)["cause_name"][0].as_py() == "Owls"
    figures = result.evaluate(test, source=train)
    assert figures["recall"] == figures["baseline"]["recall"] == 1
    assert result.report() == result.report() == f"{s3}/out.html"
    assert b"Owls" in files.read(f"{s3}/out.html").to_pybytes()
    result.export(f"{s3}/pairs.csv", pairs=True)
    assert files.read(f"{s3}/pairs.csv").to_pybytes().startswith(b"0,0,1\n0,1,0.5\n")
    with pytest.raises(reco.InputError, match="--overwrite"):
        result.export(f"{s3}/pairs.csv")
