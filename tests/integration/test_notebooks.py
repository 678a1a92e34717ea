"""The notebooks run, and are committed with their outputs."""

from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def drawings(notebook):
    pages = (
        output.get("data", {}).get("text/html", "") for cell in notebook.cells for output in cell.get("outputs", ())
    )
    return [page for page in pages if 'class="tokdata"' in page]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_draws_what_is_committed(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    committed = drawings(notebook)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert len(drawings(notebook)) == len(committed) > 0
    assert drawings(notebook)[0] == committed[0]
