import uuid

import pandas as pd
import pyarrow as pa
import pytest

import reco
from reco.errors import InputError
from reco.matrix.side_files import read_ids, read_names
from reco.storage import ids

SOME_UUID = uuid.UUID("0b1f4c1e-9a77-4c0e-8d53-2f6a1c9e7b10")


def listed(path, id_type):
    return ids.from_keys(read_ids(path, id_type), id_type).to_pylist()


def named(path, id_type):
    table = read_names(path, id_type)
    assert table.schema == pa.schema({"id": id_type, "name": pa.string()})
    return list(zip(*table.to_pydict().values(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "7\n12\n",
        "cause_id\n7\n12",
        "things\n7\n12\n",
        "\ufeff# never list these\r\n 7 \r\n\r\n# or this\r\n12.0\r\n",
        "7,Cats\n12,Dogs\n",
        "name,id\nCats,7\nDogs,12\n",
        "7\n007\nword\n1.5\n99999999999\n12\n",
        {"anything": [7, None, 12, 2**40]},
        {"name": ["a", "b"], "cause_id": ["7", "12"]},
    ],
)
def test_numeric_ids(save, content):
    assert listed(save(content), pa.int32()) == [7, 12]


@pytest.mark.parametrize("header", ["", "id\n", "StockCode\n", "productId\n"])
def test_text_ids(save, header):
    path = save(header + 'free gift\n007\n7\n1.5\n"a, b"\n#tag\nc\n')
    assert listed(path, pa.string()) == ["free gift", "007", "7", "1.5", "a, b", "#tag", "c"]


@pytest.mark.parametrize("texts", [["POST", "7", "8"], ["#a", "b"], ["#a", "7"], ["a b", "c d"]])
def test_the_first_id_is_no_header(save, texts):
    assert listed(save("\n".join(texts)), pa.string()) == texts


def test_ids_of_other_types(save, capsys):
    assert listed(save(f"{str(SOME_UUID).upper()}\nword\n"), pa.uuid()) == [SOME_UUID]
    assert "Left out 1 of 2" in capsys.readouterr().err
    assert listed(save(f"{2**64 - 1}\n-1\n"), pa.uint64()) == [2**64 - 1]
    assert listed(save("-1\n5\n"), pa.uint64()) == [5]
    assert listed(save("5\n100\n"), pa.decimal128(2, 0)) == [5]
    assert listed(save("00ff\n"), pa.binary()) == [b"\0\xff"]


@pytest.mark.parametrize("text", ["", "# none yet\n", "cause_id\n"])
def test_an_empty_list_of_ids(save, text):
    assert listed(save(text), pa.int64()) == []


@pytest.mark.parametrize("text", ["1,2,3\n", "a,b\n"])
def test_ids_on_one_line_are_refused(save, text):
    with pytest.raises(InputError, match="one id on each line"):
        read_ids(save(text), pa.string())


@pytest.mark.parametrize(
    "content",
    [
        '7,"Cats, ""big"""\n12,Dogs\n',
        'cause_id,name\n7,"Cats, ""big"""\n12, Dogs\n12,Again\n13,\n',
        'Title;Price;movieId\nCats, "big";1,5;7\nDogs;2,5;12\n',
        'sku\tprice\tdescription\n7\t1\tCats, "big"\n12\t2\tDogs\n',
        '7::Cats, "big"::a|b\n12::Dogs::c\n',
        {"key": [7, 12], "text": ['Cats, "big"', "Dogs"]},
        {"name": ['Cats, "big"', "Dogs", None], "key": [7.0, 12.0, 13.0]},
    ],
)
def test_names(save, content):
    assert named(save(content), pa.int16()) == [(7, 'Cats, "big"'), (12, "Dogs")]
    assert named(save(content), pa.string()) == [("7", 'Cats, "big"'), ("12", "Dogs")]


def test_a_first_name_is_no_header(save):
    path = save("cats,Best title\ndogs,Photo ID\n")
    assert named(path, pa.string()) == [("cats", "Best title"), ("dogs", "Photo ID")]


@pytest.mark.parametrize("content", ["7\n12\n", {"id": [7]}])
def test_names_need_two_columns(save, content):
    with pytest.raises(InputError, match="--names"):
        read_names(save(content), pa.int64())


@pytest.mark.parametrize("content", ["1.0\n17850.0\n", {"id": ["1.0", "17850.0"]}])
def test_a_text_id_is_matched_as_written_before_it_is_taken_for_a_number(save, content):
    held = pa.array([b"1", b"1.0", b"17850", b"beta"], pa.large_binary())
    assert read_ids(save(content), pa.string(), lambda keys: held).to_pylist() == [b"1.0", b"17850"]


def test_names_go_to_the_id_as_written(save, tmp_path):
    causes = ["1", "1.0", "17850", "2", "beta"]
    reco.similar(pa.table({"user_id": [1] * 5, "cause_id": causes}), tmp_path / "out")
    names = save("id,name\n1.0,Point\n17850.0,Sheet\n2.0,Float\n2,Two\n")
    shown = reco.open(tmp_path / "out", names).show("beta")
    assert shown["similar_cause_name"].to_pylist() == [None, "Point", "Sheet", "Two"]


def test_ids_in_another_encoding(save):
    keys = read_ids(save("café\nthé\n".encode("cp1252")), pa.string(), encoding="cp1252")
    assert keys.to_pylist() == ["café".encode(), "thé".encode()]


@pytest.fixture
def products():
    return pa.table({"user_id": [1, 1, 1], "product_id": [1, 2, 3]})


@pytest.mark.parametrize(
    "content",
    [
        "category_id,product_id,name\n3,2,Mug\n",
        "category_name,name,Product ID,id,productName\nKitchen,x,2,3,Mug\n",
        {"id": [3], "product_id": [2], "category_name": ["Kitchen"], "title": ["Mug"]},
    ],
)
def test_the_results_own_column_wins(save, tmp_path, products, content):
    path, out = save(content), tmp_path / "out"
    reco.similar(products, out, item_column="product_id")
    assert reco.open(out, path).show(1)["similar_product_name"].to_pylist() == ["Mug", None]
    result = reco.similar(products, tmp_path / "less", item_column="product_id", exclude=path)
    assert result.show(1)["similar_product_id"].to_pylist() == [3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("shop_id,item_id,name\n1,2,a\n", "'shop_id', 'item_id'.*call it 'product_id'"),
        ("id,shop_name,label\n1,a,b\n", "'shop_name', 'label'.*call it 'product_name'"),
    ],
)
def test_several_likely_columns_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        read_names(save(content), pa.int64(), heading="product_id")


def test_names_that_match_nothing_are_refused(save, tmp_path, products):
    reco.similar(products, tmp_path / "out", item_column="product_id", top=1)
    assert len(reco.open(tmp_path / "out", save("id,name\n3,Mug\n")).show(1)) == 1
    with pytest.raises(InputError, match="--names matches no id"):
        reco.open(tmp_path / "out", save("id,name\n9,Mug\n")).show(1)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_names_by_id_in_python(kind):
    assert named(kind({7: "Cats", 12: "Dogs"}), pa.int64()) == [(7, "Cats"), (12, "Dogs")]
