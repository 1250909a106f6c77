"""`aiem evaluate --predictions` checks its target before it loads a model."""

import os
from pathlib import Path

import pytest

from aiem_jax.cli.main import main


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("link.json", "also an input"),
        ("model/model.json", "also an input"),
        ("videos/a.mp4", "another kind of file"),
        ("val.json/p.json", "cannot be written"),
    ],
)
def test_nothing_of_the_users_is_replaced(tmp_path, monkeypatch, capsys, target, cause):
    monkeypatch.chdir(tmp_path)
    theirs = [Path(name) for name in ("val.json", "model/model.json", "videos/a.mp4")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("theirs")
    os.symlink("val.json", "link.json")
    command = "evaluate model --videos videos --references val.json --overwrite --predictions"
    assert main([*command.split(), target]) == 1
    assert cause in capsys.readouterr().err
    assert {path.read_text() for path in theirs} == {"theirs"}
