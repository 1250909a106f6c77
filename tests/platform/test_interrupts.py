import gc
import os
import signal
import threading
from contextlib import suppress

import pytest

from aiem_jax.cli import frames
from aiem_jax.cli.main import main
from aiem_jax.platform import interrupts


def press(*_):
    signal.raise_signal(signal.SIGINT)


def in_a_collection():
    gc.callbacks.append(once := lambda phase, _: phase == "start" and press())
    gc.collect(0)
    gc.callbacks.remove(once)


def in_a_finaliser():
    type("Temporary", (), {"__del__": press})()


def in_code_that_catches_everything():
    with suppress(BaseException):
        press()


def in_an_import():
    try:
        press()
    except KeyboardInterrupt as error:
        raise ImportError("initialization failed") from error


@pytest.mark.parametrize(
    "where", [press, in_a_collection, in_a_finaliser, in_code_that_catches_everything, in_an_import]
)
def test_ctrl_c_ends_a_command_wherever_it_falls(where, monkeypatch, capsys):
    went_on = []

    def work(_):
        where()
        threading.Event().wait(20)
        went_on.append(True)
        return 0

    monkeypatch.setattr(frames, "run", work)
    assert main(["frames", "talk.mp4", "--out", "frames"]) == 130
    assert (went_on, capsys.readouterr().err) == ([], "aiem: interrupted\n")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_cleaning_up_is_not_interrupted_again():
    cleaned = []
    with pytest.raises(SystemExit, match="143"), interrupts.unwinding_on(signal.SIGTERM):
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        finally:
            threading.Event().wait(5 * interrupts.RETRY_SECONDS)
            cleaned.append(True)
    assert cleaned
