"""Scores one sentence for each MSR-VTT clip, against its 20 human captions.

    python benchmarks/short_clips.py once CLIPS once.json
    python benchmarks/short_clips.py score test.json zero-shot.json once.json

`once` is a baseline, which asks zero-shot's writer one question about four even frames of a clip.
`score` gives the CIDEr of each clip's best-scored sentence. A clip with no event scores 0.
"""

import json
import sys
from pathlib import Path

import numpy as np
from pycocoevalcap.cider.cider import Cider

from aiem_jax.backbones.smolvlm import LARGE
from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import Question
from aiem_jax.events import Event
from aiem_jax.media.video import Video, duration
from aiem_jax.metrics.submission import submission
from aiem_jax.metrics.tokenizer import tokenize

QUESTION = Question("What happens in this video? Answer in one short sentence.", max_tokens=28)
FRAMES = 4
BLIND = "a man is talking"


def once(clips: Path, out: Path) -> None:
    writer, events = LocalWriter.load(LARGE), {}
    for path in sorted(clips.glob("*.mp4")):
        seconds = duration(path)
        with Video(path) as video:
            frames = list(video.frames((np.arange(FRAMES) + 0.5) / FRAMES * seconds, None))
        answer = writer.look(np.array(frames), [QUESTION], seconds).answer(QUESTION)
        events[path.stem] = [Event(0, seconds, answer.text)]
    out.write_text(json.dumps(submission(events)))


def cider(sentences: dict[str, str], captions: dict[str, dict[str, str]]) -> float:
    references = {clip: list(map(tokenize, captions[clip].values())) for clip in sentences}
    given = {clip: [tokenize(sentence)] for clip, sentence in sentences.items()}
    return 100 * float(Cider().compute_score(references, given)[0])


def score(references: Path, *predictions: Path) -> None:
    captions = json.loads(references.read_text())
    for path in predictions:
        best = {
            clip: max(events, key=lambda event: event["score"])["sentence"] if events else ""
            for clip, events in json.loads(path.read_text())["results"].items()
        }
        own, blind = cider(best, captions), cider(dict.fromkeys(best, BLIND), captions)
        worded = sum(map(bool, best.values()))
        print(f"{path}: CIDEr {own:.1f}, blind {blind:.1f}; {worded} of {len(best)} have an event")


if __name__ == "__main__":
    action, *paths = sys.argv[1:]
    (once if action == "once" else score)(*map(Path, paths))
