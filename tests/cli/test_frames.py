import io
import sys

import numpy as np
import pytest
from PIL import Image

from aiem_jax.cli.main import main
from tests.media.test_sources import pipe
from tests.videos import number_of, numbered, streamed, write_frames, write_video


def frames(video, every, out):
    return main(["frames", str(video), "--every", every, "--out", str(out)])


def test_upright_pngs_whose_names_sort_by_time(tmp_path, capsys):
    video = write_video(
        tmp_path / "phone.MOV",
        [np.rot90(numbered(number)) for number in range(24)],
        fps=2,
        prepare=lambda _, stream: stream.set_display_rotation(-90),
    )
    assert frames(video, "2.5", tmp_path / "out") == 0
    paths = sorted((tmp_path / "out").iterdir())
    pictures = [np.asarray(Image.open(path)) for path in paths]
    assert [number_of(picture) for picture in pictures] == [0, 5, 10, 15, 20]
    assert (paths[1].name, pictures[1].shape) == ("000002.500.png", (48, 80, 3))
    assert frames(video, "5", tmp_path / "out") == 0
    assert "earlier run: 000002.500.png, 000007.500.png\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("every", "cause"), [("1", "a.mp4 is empty"), *[(e, "--every") for e in ("0", "-1", "nan")]]
)
def test_bad_input_writes_nothing(tmp_path, capsys, every, cause):
    (tmp_path / "a.mp4").touch()
    assert frames(tmp_path / "a.mp4", every, tmp_path / "out") == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_picture_of_the_users_is_replaced_only_when_asked(tmp_path):
    video = write_video(tmp_path / "a.mp4", 25)
    (mine := tmp_path / "000002.000.png").write_bytes(b"mine")
    assert frames(video, "1", tmp_path) == 1 and len(list(tmp_path.iterdir())) == 2
    assert frames(video, "1.5", tmp_path) == 0 and mine.read_bytes() == b"mine"
    assert main(["frames", str(video), "--out", str(tmp_path), "--overwrite"]) == 0
    assert mine.read_bytes().startswith(b"\x89PNG")


def test_a_folder_of_frames_is_read_at_the_rate_given(tmp_path, capsys):
    words = ["frames", str(write_frames(tmp_path / "kitchen", "{}.png", range(12)))]
    words += ["--out", str(tmp_path / "out")]
    assert main(words) == 1 and "--fps" in capsys.readouterr().err
    assert main([*words, "--fps", "4"]) == 0
    pictures = [np.asarray(Image.open(path)) for path in sorted((tmp_path / "out").glob("*.png"))]
    assert list(map(number_of, pictures)) == [0, 4, 8]


def test_a_streams_frames_are_not_replaced_by_the_next_streams(tmp_path, monkeypatch):
    for first, status in (0, 0), (50, 1):
        with pipe(streamed(map(numbered, range(first, first + 10)))) as reader:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(reader))
            assert frames("-", "1", tmp_path) == status
    assert number_of(np.asarray(Image.open(tmp_path / "000000.000.png"))) == 0
