"""Generates a labelled set of any size, to see how training scales. It is no test of quality.

    python benchmarks/many_videos.py OUT --videos 10000

writes OUT/features, OUT/train.json and OUT/test.json. A video lasts 30 to 120 s, and has a row of
features a second. Its 2 to 4 events fade in and out over about 4 s, and their labels are off by
about 1.5 s. Nearly every sentence is unlike all others, and the features show only part of it.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

WIDTH, TEST_VIDEOS = 128, 300
SHOWN = {  # each word has a look of its own
    "who": "man woman boy girl teacher farmer nurse cook sailor painter student driver",
    "verb": "lifts washes drops paints carries opens folds pushes weighs wraps throws repairs "
    "shakes hides measures kicks polishes drags inspects fills",
    "what": "box chair ladder basket kettle bicycle blanket bucket drum lamp mirror barrel rope "
    "suitcase table tyre vase kite shovel helmet guitar crate pillow bottle",
    "where": "kitchen garden garage street barn hall park shop yard studio",
}
UNSEEN = {  # as annotators differ
    "opening": "a,the,then a,next the,we see how a,after a while the",
    "age": "young,tall,tired,smiling,busy",
    "size": "large,small,heavy,old,new,dirty",
    "how": "slowly,with care,in a hurry,with both hands,once more,while talking",
}
SENTENCE = "{opening} {age} {who} {verb} the {size} {what} {how} in the {where}"
LOOKS = {
    word: np.random.default_rng(list(word.encode())).normal(0, 0.5, WIDTH)
    for words in SHOWN.values()
    for word in words.split()
}


def video(random: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """Its rows [seconds, WIDTH], and its annotation."""
    seconds = int(random.integers(30, 120))
    count = 2 + seconds // 40
    shares = random.uniform(0.25, 0.6, count)  # of each event's part of the video
    starts = np.arange(count) + random.uniform(0, 1 - shares)
    spans = np.c_[starts, starts + shares] * seconds / count
    times = np.arange(seconds)[:, None] + 0.5
    visible = (np.tanh((times - spans[:, 0]) / 2) - np.tanh((times - spans[:, 1]) / 2)) / 2

    where, looks, sentences = random.choice(SHOWN["where"].split()), [], []
    for _ in range(count):
        shown = {part: random.choice(SHOWN[part].split()) for part in ("who", "verb", "what")}
        unseen = {part: random.choice(words.split(",")) for part, words in UNSEEN.items()}
        looks.append(sum(LOOKS[word] for word in shown.values()))
        sentences.append(SENTENCE.format(where=where, **shown, **unseen))
    camera, noise = random.normal(0, 0.5, WIDTH), random.normal(size=(seconds, WIDTH))
    rows = LOOKS[where] + camera + visible @ np.array(looks) + noise
    labels = np.sort((spans + random.normal(0, 1.5, spans.shape)).clip(0, seconds))
    annotation = {"duration": seconds, "timestamps": labels.round(2).tolist()}
    return rows.astype(np.float16), annotation | {"sentences": sentences}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--videos", type=int, default=10_000, help="for training")
    args = parser.parse_args()
    (args.out / "features").mkdir(parents=True)
    for seed, (split, count) in enumerate({"train": args.videos, "test": TEST_VIDEOS}.items()):
        random, annotations = np.random.default_rng(seed), {}
        for name in (f"{split}_{number}" for number in range(count)):
            rows, annotations[name] = video(random)
            np.save(args.out / "features" / name, rows)
        (args.out / f"{split}.json").write_text(json.dumps(annotations))
        sentences = [one for own in annotations.values() for one in own["sentences"]]
        print(f"{split}: {count} videos, {len(sentences)} events, {len(set(sentences))} sentences")


if __name__ == "__main__":
    main()
