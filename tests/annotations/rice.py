"""Three events, and helpers to save them in other tools' layouts and to read them back."""

import av
import numpy as np
import pytest

from aiem_jax.data.annotations import read_annotations

RINSE, COVER, BOIL = "Rinse the rice twice", "Cover it with cold water", "Bring it to the boil"
RICE = [(0, 4.5, RINSE), (4.5, 11, COVER), (11, 18.2, BOIL)]


def rows(form, events=RICE):
    """A line for each event. `|` is a tab, and `ms` and `clock` are pairs of times."""
    lines = (
        form.replace("|", "\t").format(
            *(start, end, text),
            n=n,
            ms=[round(start * 1000), round(end * 1000)],
            clock=[f"00:00:{time:06.3f}" for time in (start, end)],
        )
        for n, (start, end, text) in enumerate(events, 1)
    )
    return "".join(line + "\n" for line in lines)


def saved(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def read(path, videos=None, split="val", **columns):
    (found,) = read_annotations(path, split, columns, videos)
    return {
        id: [(pytest.approx(e.start), pytest.approx(e.end), e.sentence) for e in video.events]
        for id, video in found.items()
    }


def film(path, seconds, rate=10, timecode=None):
    """Writes a black video, and gives its folder."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=rate, width=16, height=16)
        if timecode:
            stream.metadata["timecode"] = timecode
        for _ in range(round(seconds * rate)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "u1"))))
        container.mux(stream.encode())
    return path.parent
