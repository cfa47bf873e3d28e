from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_notebook_runs_and_explains_the_new_account():
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    pytest.importorskip("ipykernel")
    notebook = nbformat.read(Path(__file__).parents[1] / "docs/notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    page = notebook.cells[-1].outputs[-1].data["text/html"]
    assert "<svg" in page and "<td>2000</td><td>fraud</td>" in page
