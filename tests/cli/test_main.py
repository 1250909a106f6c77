import logging
import sys

import pytest

from aiem_jax.cli import frames
from aiem_jax.cli.main import COMMANDS, main
from aiem_jax.platform.progress import progress


def test_with_no_arguments_it_lists_the_commands(capsys):
    with pytest.raises(SystemExit):
        main([])
    listed = capsys.readouterr().out
    assert all(name in listed for name in COMMANDS)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_message_does_not_run_on_from_a_progress_bar(terminal, monkeypatch, capsys):
    def work(_):
        with progress(None, "training", "step", total=2) as bar:
            bar.refresh()
            logging.getLogger("aiem_jax").info("Step 1")
        return 0

    monkeypatch.setattr(frames, "run", work)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    main(["frames", "talk.mp4", "--every", "1", "--out", "frames"])
    shown = capsys.readouterr().err
    assert "training" in shown
    assert "Step 1" in (shown.splitlines() if terminal else shown.split("\n"))
