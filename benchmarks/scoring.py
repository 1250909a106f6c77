"""Time and memory of `aiem score`, beside pycocoevalcap called per video as the evaluators do.

    python benchmarks/scoring.py PREDICTIONS REFERENCES

Both files are in the ActivityNet layouts. It needs Java.
"""

import argparse
import json
import random
import string
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from process_cost import measure

from aiem_jax.events import tiou

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
COMPARED = ("soda_c", "cider", "meteor", "bleu4")


def ptb(sentences: list[str]) -> list[str]:
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    plain = ("".join(c if c.isascii() else " " for c in sentence) for sentence in sentences)
    tokens = PTBTokenizer().tokenize({n: [{"caption": text}] for n, text in enumerate(plain)})
    return [tokens[n][0] for n in range(len(sentences))]


def tokenised(pairs: dict[str, list[tuple[str, str]]]) -> dict[str, tuple[dict, dict]]:
    """Each video's references and hypotheses, as pycocoevalcap's scorers take them."""
    flat = [pair for video in pairs.values() for pair in video]
    hypotheses, references = (iter(ptb([pair[side] for pair in flat])) for side in (0, 1))
    return {
        id: (
            {n: [next(references)] for n in range(len(video))},
            {n: [next(hypotheses)] for n in range(len(video))},
        )
        for id, video in pairs.items()
    }


def challenge_baseline(predictions: dict, references: dict) -> dict[str, float]:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.meteor.meteor import Meteor

    meteor, rows = Meteor(), []
    for threshold in THRESHOLDS:
        pairs: dict[str, list[tuple[str, str]]] = {id: [] for id in references}
        for id, video in references.items():
            for event in predictions.get(id, [])[:1000]:
                hits = np.flatnonzero(tiou(event["timestamp"], video["timestamps"]) >= threshold)
                garbage = "".join(random.choices(string.ascii_lowercase, k=15))
                partners = [video["sentences"][hit] for hit in hits] or [garbage]
                pairs[id] += [(event["sentence"], partner) for partner in partners]
        for sides in tokenised(pairs).values():
            if not sides[0]:
                rows.append((0.0, 0.0, 0.0))
                continue
            bleu = Bleu(4).compute_score(*sides, verbose=0)[0][3]
            rows.append((Cider().compute_score(*sides)[0], meteor.compute_score(*sides)[0], bleu))
    return dict(zip(COMPARED[1:], (100 * np.mean(rows, axis=0)).tolist(), strict=True))


def soda_baseline(predictions: dict, references: dict) -> float:
    from pycocoevalcap.meteor.meteor import Meteor

    meteor, stories, total = Meteor(), [], 0.0
    for id, video in references.items():
        ours = [(event["timestamp"], event["sentence"]) for event in predictions.get(id, [])]
        theirs = list(zip(video["timestamps"], video["sentences"], strict=True))
        if ours:
            stories.append([sorted(side, key=lambda e: e[0][0]) for side in (ours, theirs)])
    predicted, annotated = (iter(ptb([e[1] for s in stories for e in s[side]])) for side in (0, 1))
    for ours, theirs in stories:
        sentences = {n: [next(predicted)] for n in range(len(ours))}
        best = np.zeros((len(theirs) + 1, len(ours) + 1))
        for row, (span, _) in enumerate(theirs):
            scores = meteor.compute_score(sentences, dict.fromkeys(sentences, [next(annotated)]))[1]  # noqa: RUF024
            for column, weight in enumerate(tiou(span, [e[0] for e in ours])[0] * scores):
                skipped = max(best[row, column + 1], best[row + 1, column])
                best[row + 1, column + 1] = max(skipped, best[row, column] + weight)
        total += 2 * best[-1, -1] / (len(ours) + len(theirs))
    return 100 * total / len(references)


def multiplied(predictions: dict, references: dict, copies: int, folder: Path) -> list[Path]:
    """Each further copy shuffles the predictions' words, so that its pairs are new work."""
    shuffler = random.Random(0)

    def shuffled(event: dict[str, Any]) -> dict[str, Any]:
        words = event["sentence"].split()
        return event | {"sentence": " ".join(shuffler.sample(words, len(words)))}

    results = {
        f"{id}#{copy}": [shuffled(event) if copy else event for event in events]
        for copy in range(copies)
        for id, events in predictions.items()
    }
    videos = {f"{id}#{copy}": references[id] for copy in range(copies) for id in references}
    files = [folder / "predictions.json", folder / "references.json"]
    for file, content in zip(files, ({"results": results}, videos), strict=True):
        file.write_text(json.dumps(content))
    return files


def report(name: str, arguments: list[Any]) -> float:
    (seconds, used, peak), printed = measure([sys.executable, *arguments])
    scores = json.loads(printed)
    figures = ", ".join(f"{key} {scores[key]:.4f}" for key in COMPARED)
    print(f"{name}: {seconds:.1f} s ({used:.1f} CPU s), {peak:,.0f} MB; {figures}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("--copies", type=int, default=10, help="for the scaling run; 1 skips it")
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument("--as-baseline", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    files = [args.predictions, args.references]
    data = json.loads(files[0].read_bytes())["results"], json.loads(files[1].read_bytes())
    if args.as_baseline:
        print(json.dumps(challenge_baseline(*data) | {"soda_c": soda_baseline(*data)}))
        return
    command = ["-m", "aiem_jax", "score", "--json"]
    ours = report("aiem score", [*command, *files])
    if not args.no_baseline:
        theirs = report("pycocoevalcap per video", [__file__, "--as-baseline", *files])
        print(f"aiem score takes {ours / theirs:.2f} of the baseline's time")
    if args.copies > 1:
        with tempfile.TemporaryDirectory() as folder:
            larger = multiplied(*data, args.copies, Path(folder))
            seconds = report(f"aiem score, {args.copies} times the videos", [*command, *larger])
        print(f"{args.copies} times the videos take {seconds / ours:.1f} times as long")


if __name__ == "__main__":
    main()
