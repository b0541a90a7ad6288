import threading

import pytest

from reco.storage.files import concurrently, remove_scratch


def test_items_overlap_and_come_back_in_order():
    together = threading.Barrier(2, timeout=30)

    def doubled(number):
        together.wait()
        return number * 2

    assert list(concurrently(doubled, range(40))) == list(range(0, 80, 2))


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(concurrently(lambda number: 1 / number, [1, 0, 2]))


@pytest.mark.parametrize("link", ["scratch", "scratch/inside"])
def test_removing_scratch_follows_no_link(tmp_path, link):
    (kept := tmp_path / "kept").mkdir()
    (kept / "large").write_bytes(bytes(2 << 20))
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(kept)
    remove_scratch(str(tmp_path / "scratch"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["kept", "large"]
