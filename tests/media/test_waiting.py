import pytest

from aiem_jax.media import video, waiting
from aiem_jax.media.waiting import Pace
from tests.videos import numbered, write_video


def play(steps):
    """Each step is one second of video: the time spent waiting for it, and working on it."""
    now = waited = 0.0
    pace = Pace("camera", lambda: now)
    for second, (wait, work) in enumerate(steps):
        now, waited = now + wait + work, waited + wait
        pace.reached(second, waited)


@pytest.mark.parametrize(
    "steps",
    [
        [(0.5, 0.5)] * 200,  # keeping up
        [(0, 0.1)] * 200,  # a file, piped faster than it plays
        [(0, 0.1)] * 100 + [(0, 20)],  # and still ahead after a pause
        [(3, 0.1)] * 200,  # a slow source
        [(0, 0), (0, 6)] + [(0, 0.2)] * 50,  # compiling at the start
    ],
)
def test_no_warning(steps, caplog):
    play(steps)
    assert not caplog.records


def test_falling_behind_is_said_every_half_minute(caplog):
    play([(0.9, 0.1)] * 500 + [(0, 2)] * 50)
    assert len(caplog.records) == 3
    assert "fallen 11 s behind camera" in caplog.records[0].message


def test_the_reader_warns_for_live_sources_only(tmp_path, monkeypatch, caplog):
    ticks = iter(range(0, 10_000, 20))
    monkeypatch.setattr(video, "Pace", lambda name: waiting.Pace(name, lambda: next(ticks)))
    for source in (write_video(tmp_path / "a.mp4"), [(n, numbered(n)) for n in range(3)]):
        with video.Video(source) as opened:
            list(opened.frames([0, 1], 8))
        assert ("behind" in caplog.text) == opened.live
