"""The notebook runs from its first cell to its last, and fine-tuning teaches it the new words."""

import os
import sys
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples/fine_tune.ipynb"
NEW_WORDS = ("football", "taxi", "salmon", "spaceship", "yacht")


@pytest.mark.slow
def test_the_notebook_fine_tunes_a_model(tmp_path, tmp_path_factory, monkeypatch):
    import nbformat
    from jupyter_client import AsyncKernelManager
    from nbclient import NotebookClient

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    kernel = AsyncKernelManager(transport="ipc", ip=str(tmp_path_factory.mktemp("ipc") / "k"))
    client = NotebookClient(notebook, kernel, timeout=600)
    client.execute(cwd=str(tmp_path), cleanup_kc=True)

    def printed_by(code):
        [cell] = (cell for cell in notebook.cells if code in cell.source)
        return "".join(out.text for out in cell.outputs if out.get("name") == "stdout").splitlines()

    before, after = printed_by("show(captioner.caption"), printed_by("show(tuned.caption")
    assert len(before) >= 3 and not any(word in line for line in before for word in NEW_WORDS)
    assert len(after) >= 3 and all(any(word in line for word in NEW_WORDS) for line in after)
