import base64
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pytest

import reco
from tests.results.folders import recommend_part, similar_part, write_folder

pytestmark = pytest.mark.slow

HOSTILE = ["<script>alert(1)</script>", r"$\oops$ or $5", '"><img src=x>', "猫\x00"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + " "

    def picture_text(self):
        pictures = (base64.b64decode(address.partition(",")[2]) for address in self.addresses)
        return " ".join("".join(ElementTree.fromstring(svg).itertext()) for svg in pictures)


@pytest.fixture
def out(tmp_path):
    parts = [{1: [(2, 5.0), (3, 2.0)], 2: [(1, 5.0), (3, 2.0)]}, {}, {4: [(3, 1.0)]}]
    return write_folder(tmp_path / "out", list(map(similar_part, parts)), settings={"top": 2})


def bars(figure):
    """{middle: height} of a histogram's bars."""
    return {bar.get_center()[0]: bar.get_height() for bar in figure.axes[0].patches}


def test_the_page_is_self_contained_and_keeps_names_as_text(out, recwarn):
    path = reco.open(out, pa.table({"id": [1, 2, 3, 4], "name": HOSTILE})).report()
    assert path == out + ".html"
    page = Page(path)
    assert not page.tags & {"script", "link", "iframe"}
    assert [address.partition(",")[0] for address in page.addresses] == [
        "data:image/svg+xml;base64"
    ] * 5
    for name in HOSTILE[:3]:
        assert name in page.text
        assert name in page.picture_text()
    for figure in [
        "75.0% of 4 causes have a list",
        "75.0% of 4 causes appear in some list",
        "66.7% of the lists reach the full length of 2",
        "60.0% of the rows go to the most-listed",
    ]:
        assert figure in page.text
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_the_charts_hold_the_true_counts(out):
    result = reco.open(out)
    assert bars(result.plot("scores")) == {1: 1, 2: 2, 3: 0, 4: 0, 5: 2}
    assert bars(result.plot("lengths")) == {1: 1, 2: 2}
    for kind, expected in [
        ("most_listed", {"3": 1, "1": 1 / 3, "2": 1 / 3}),
        ("stages", {"read": 0.5, "score": 1.5}),
    ]:
        axes = result.plot(kind).axes[0]
        shown = zip(axes.get_yticklabels(), axes.patches, strict=True)
        assert [(name.get_text(), bar.get_width()) for name, bar in shown] == [*expected.items()]
    with pytest.raises(reco.InputError, match="Did you mean 'scores'"):
        result.plot("score")


@pytest.mark.parametrize(
    "scores",
    [[0.5, 0.5], [0.0], [1.0, 3e6], [1e-9, 0.3, 0.9], [-2.5, 4.0], [0.1, 0.1 + 2**-56], [1e300]],
)
def test_no_score_falls_outside_the_histogram(tmp_path, scores):
    out = write_folder(tmp_path, [similar_part({0: list(enumerate(scores))})])
    assert sum(bars(reco.open(out).plot("scores")).values()) == len(scores)


def test_the_neighbourhood_joins_neighbours_that_list_each_other(out):
    figure = reco.open(out).plot_neighbourhood(1)
    assert [text.get_text() for text in figure.axes[0].texts] == ["2\n5", "3\n2", "1"]
    assert len(figure.axes[0].lines) == 3  # Two spokes, and 2 lists 3.
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_recommendations_with_text_users_and_numbered_causes(tmp_path):
    out = write_folder(tmp_path / "out", [recommend_part({"ann": [1, 2]})], "recommend")
    page = Page(reco.open(out, pa.table({"id": [2], "name": ["Bees"]})).report())
    assert "20.0% of 5 users have a list" in page.text
    assert "Bees (2)" in page.picture_text()


def test_an_empty_result_and_what_a_report_may_replace(tmp_path, cli):
    out = write_folder(tmp_path / "out", [similar_part({})])
    mine = tmp_path / "mine.html"
    mine.write_text("<p>Written by hand</p>")
    with pytest.raises(reco.InputError, match="--overwrite"):
        reco.open(out).report(mine)
    assert mine.read_text() == "<p>Written by hand</p>"
    assert cli("report", out, mine, "--overwrite").stdout == f"{mine}\n"
    assert "This result has no lists" in Page(reco.open(out).report(mine)).text


def test_without_matplotlib_the_remedy_is_named(out, monkeypatch):
    import reco.results

    for module in ("plots", "page"):
        monkeypatch.delitem(sys.modules, f"reco.results.report.{module}", raising=False)
        monkeypatch.delattr(reco.results.report, module, raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(reco.InputError, match="pip install matplotlib"):
        reco.open(out).report()


@pytest.mark.parametrize("outlier", [50.0, 1e9, -50.0])
def test_one_outlier_does_not_flatten_the_histogram(tmp_path, outlier):
    scores = [0.1 + n / 500 for n in range(400)]
    parts = [
        similar_part({n: list(enumerate(part))})
        for n, part in enumerate([scores[:150], [outlier], scores[150:]])
    ]
    figure = reco.open(write_folder(tmp_path, parts)).plot("scores")
    heights = bars(figure).values()
    assert (sum(heights), len(heights)) == (401, 40)
    assert 9 <= min(heights) <= max(heights) <= 12
    assert f"1 outlier: {outlier:,.0f}" in figure.axes[0].get_xlabel()
