"""`reco.open` gives the rows that were written, or says what is wrong."""

import json
import shutil
from pathlib import Path

import pytest

import reco
from reco.storage import manifest
from tests.results.folders import manifest_of, similar_part, write_folder


@pytest.fixture
def out(tmp_path):
    parts = [similar_part({1: [(2, 0.5)]}), similar_part({2: [(1, 0.5)]})]
    return Path(write_folder(tmp_path / "out", parts, sources=["/données/\udcff"]))


def rewrite(out, **changes):
    path = out / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, sort_keys=True))


def test_layout_and_key_order_are_no_damage(out):
    before = manifest_of(reco.open(out))
    rewrite(out)
    assert manifest_of(reco.open(out)) == before


def test_a_later_reco_may_add_keys(out):
    content = json.loads((out / "manifest.json").read_text())
    del content["crc32"]
    content["new"] = content["parts"][0]["new"] = 1
    rewrite(out, **content, crc32=manifest._checksum(content))
    assert len(reco.open(out).to_arrow()) == 2


def test_a_newer_format_is_refused_by_name_and_never_overwritten(out):
    rewrite(out, format_version=2, parts="of another shape")
    message = "format version 2, and this reco reads up to version 1. Upgrade"
    with pytest.raises(reco.InputError, match=message):
        reco.open(out)
    with pytest.raises(reco.InputError, match=message):
        reco.similar(similar_part({1: [(2, 0.5)]}), out, overwrite=True, user_column="rank")


def test_no_cut_or_changed_byte_of_the_manifest_is_misread(out):
    path = out / "manifest.json"
    whole, original = path.read_bytes(), manifest.load_manifest(str(path))
    for at in range(len(whole)):
        with pytest.raises(manifest.DamagedManifest):
            manifest.parse_manifest(whole[:at], "NAME")
        try:
            changed = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
            assert manifest.parse_manifest(changed, "NAME") == original
        except reco.InputError as error:
            assert "NAME" in str(error)


@pytest.mark.parametrize(
    "text", ["[]", '{"name": "a web app"}', "<xml/>", "[" * 9999], ids=lambda t: t[:9]
)
def test_another_program_s_manifest(out, text):
    (out / "manifest.json").write_text(text)
    with pytest.raises(reco.InputError, match="not the manifest of a reco result"):
        reco.open(out)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "part-00001.parquet is missing"),
        (lambda part: part.write_bytes(b"PAR1"), "part-00001.parquet has 4 bytes"),
        (lambda part: shutil.copy(part, part.with_name("copy.parquet")), "copy.parquet is not one"),
        (lambda part: (part.parents[1] / "manifest.json").unlink(), "has no manifest.json"),
        (lambda part: shutil.rmtree(part.parents[1]), "does not exist"),
    ],
)
def test_damage_that_shows_at_once(out, damage, message):
    damage(out / "lists/part-00001.parquet")
    with pytest.raises(reco.InputError, match=message):
        reco.open(out)


def test_an_altered_part_is_refused_when_it_is_read(out):
    part = out / "lists/part-00001.parquet"
    part.write_bytes(part.read_bytes().replace(b"\xe0\x3f", b"\xf0\x3f"))  # 0.5 becomes 1.
    result = reco.open(out)
    for read in (result.to_arrow, lambda: result.show(2)):
        with pytest.raises(reco.InputError, match=r"part-00001\.parquet fails its checksum"):
            read()


def test_a_result_that_is_replaced_while_open(out):
    result = reco.open(out)
    shutil.rmtree(out)
    write_folder(out, [similar_part({1: [(3, 0.5)]})])
    for id in (1, 2):
        with pytest.raises(reco.InputError, match="replaced since it was opened"):
            result.show(id)
