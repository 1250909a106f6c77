"""A stand-in model for tests of the command line: `python -m tests.fake_captioner caption ...`."""

import itertools
import sys

import aiem_jax
from aiem_jax.cli.main import main
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from tests.videos import number_of


class FakeCaptioner:
    """Names the frame at each whole second. The event that ends at 3 s starts before the rest."""

    reads = None

    @classmethod
    def load(cls, model, phrases=None, retrieve=True, config=None, **writer):
        if model != "fake":
            raise AiemError(f"{model} holds no model")
        captioner = cls()
        captioner.phrases = (phrases or "counting",) if retrieve else ()
        return captioner

    def events(self, video):
        for second, picture in enumerate(video.frames(itertools.count(), 40)):
            if second:
                start = 0 if second == 3 else second - 0.5
                yield Event(start, second, f"frame {number_of(picture)}", 0.5, self.phrases)


if __name__ == "__main__":
    aiem_jax.Captioner = FakeCaptioner
    sys.exit(main())
