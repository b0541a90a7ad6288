from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import reco
from reco.synthetic.demo import demo_data

pytestmark = pytest.mark.slow
NOTEBOOK = Path(__file__).parents[2] / "docs" / "inspect.ipynb"


@pytest.fixture
def notebook():
    return nbformat.read(NOTEBOOK, as_version=4)


def run(notebook, folder):
    """Execute it, and return what its cells display."""
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [output["data"] for output in outputs if "data" in output]


def test_it_is_stored_without_outputs(notebook):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_it_runs_on_generated_data(notebook, tmp_path):
    shown = run(notebook, tmp_path)
    assert "Similar causes by cosine" in shown[0]["text/html"]
    assert sum("image/png" in data for data in shown) == 4
    explained, _, basket, tuned = (data["text/plain"] for data in shown[-4:])
    assert "is number 1 of 20" in explained
    assert "because" in basket
    assert "learned" in tuned
    assert not list(tmp_path.iterdir())


def test_one_line_points_it_at_another_result(notebook, tmp_path):
    memberships = demo_data()[0].rename_columns(["buyer", "sku"]).to_pandas()
    memberships["sku"] = "P" + memberships["sku"].astype(str)
    memberships.to_csv(tmp_path / "sales.csv", index=False)
    columns = {"user_column": "buyer", "item_column": "sku"}
    reco.similar(tmp_path / "sales.csv", tmp_path / "mine", measure="lift", shrink=5, **columns)

    notebook.cells[1].source = notebook.cells[1].source.replace("RESULT = None", 'RESULT = "mine"')
    del notebook.cells[-2]  # `tune`, which does not look at the result.
    comparison = run(notebook, tmp_path)[-2]["text/plain"]
    assert comparison.split()[0] == "lift"
    assert comparison.count("similar_sku") == 2
