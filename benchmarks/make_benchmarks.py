"""Makes the actions and scenes benchmarks from your copies of UCF101 and Flickr8k.

    .venv/bin/python benchmarks/make_benchmarks.py OUT --ucf101 DIR --flickr8k DIR

docs/benchmarks.md describes them.
"""

import argparse
import csv
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

import av
from etils import epath
from PIL import Image, ImageFilter
from public_data import FEWEST_PHOTOS, SPLITS, Clips, Photo, flickr8k, ucf101
from tqdm import tqdm

from aiem_jax.errors import AiemError
from aiem_jax.media import images
from aiem_jax.media.video import Video
from aiem_jax.platform import files

SENTENCES = {
    "ApplyEyeMakeup": "someone brushes shadow onto an eyelid",
    "ApplyLipstick": "someone paints their lips",
    "Archery": "someone draws a bow and aims",
    "BabyCrawling": "an infant moves on all fours",
    "BalanceBeam": "an athlete balances along a narrow beam",
    "BandMarching": "musicians parade with their instruments",
    "BaseballPitch": "a ball is pitched from the mound",
    "Basketball": "someone aims a ball at the hoop",
    "BasketballDunk": "a ball is slammed through the net",
    "BenchPress": "someone pushes a barbell upward",
}
RATES = {"actions": 8, "scenes": 4}  # frames a second
ACTION_VIDEOS = {"train": 300, "val": 80, "test": 80}
WIDTH, CLIP_HEIGHT = 176, 132
LONGEST_CLIP = 10  # seconds
PAUSE_CHANCE, PAUSE_BLUR = 0.3, 12  # before each event; pixels


@dataclass(frozen=True)
class Take:
    """A stretch of a video."""

    pictures: Sequence[Image.Image]
    sentences: Sequence[str] = ()  # one for each reference file; none for a pause


def clip_take(path: epath.Path, sentence: str, chance: Random) -> Take:
    """Up to a fifth of the clip is cut from its start, and half of the takes are mirrored."""
    rate, direction = RATES["actions"], chance.choice((1, -1))
    with Video(path) as video:
        shown = video.on_display(frame / rate for frame in range(LONGEST_CLIP * rate))
        arrays = [display.picture(frame, (CLIP_HEIGHT, WIDTH)) for frame, display in shown]
    if not arrays:
        raise AiemError(f"{path} has no frames")
    kept = arrays[chance.randint(0, len(arrays) // 5) :]
    return Take([Image.fromarray(array[:, ::direction]) for array in kept], [sentence])


def square(photo: Photo) -> Image.Image:
    try:
        return images.decode(photo.path.read_bytes(), WIDTH).resize((WIDTH, WIDTH))
    except images.BrokenImageError as error:
        raise AiemError(f"{photo.path}: {error}") from None


def photo_take(photo: Photo, chance: Random) -> Take:
    """For 4 to 14 s a window glides over the photo, showing 80% to 100% of its width."""
    picture, count = square(photo), chance.randint(4 * RATES["scenes"], 14 * RATES["scenes"])
    windows = []
    for _ in ("first", "last"):
        spare = chance.uniform(0, 0.2) * WIDTH
        x, y = chance.uniform(0, spare), chance.uniform(0, spare)
        windows.append((x, y, x + WIDTH - spare, y + WIDTH - spare))

    def seen_at(share: float) -> Image.Image:
        left, top, right, bottom = (a + share * (b - a) for a, b in zip(*windows, strict=True))
        return picture.resize(picture.size, Image.Resampling.BILINEAR, (left, top, right, bottom))

    pictures = [seen_at(frame / (count - 1)) for frame in range(count)]
    return Take(pictures, chance.sample(photo.captions, 2))


def action_stories(clips: Clips, split: str, chance: Random) -> Iterator[list[Take]]:
    for _ in range(ACTION_VIDEOS[split]):
        actions = chance.sample(list(SENTENCES), chance.randint(4, 7))
        yield [clip_take(chance.choice(clips[name]), SENTENCES[name], chance) for name in actions]


def scene_stories(photos: Sequence[Photo], chance: Random) -> Iterator[list[Take]]:
    unused = iter(photos)
    while len(some := list(itertools.islice(unused, chance.randint(3, 7)))) >= FEWEST_PHOTOS:
        yield [photo_take(photo, chance) for photo in some]


def with_pauses(story: Sequence[Take], rate: int, chance: Random) -> Iterator[Take]:
    """A pause holds a blurred picture of the same video for 1 to 5 s."""
    for take in story:
        if chance.random() < PAUSE_CHANCE:
            blurred = chance.choice(story).pictures[0].filter(ImageFilter.GaussianBlur(PAUSE_BLUR))
            yield Take([blurred] * chance.randint(rate, 5 * rate))
        yield take


def encode(takes: Sequence[Take], rate: int, path: epath.Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "threads": "1"})
        stream.width, stream.height = takes[0].pictures[0].size
        pictures = (picture for take in takes for picture in take.pictures)
        for frame in itertools.chain(map(av.VideoFrame.from_image, pictures), [None]):
            container.mux(stream.encode(frame))


def annotations(takes: Sequence[Take], rate: int) -> Iterator[dict[str, object]]:
    """One video's entry in each reference file."""
    edges = [0, *itertools.accumulate(len(take.pictures) / rate for take in takes)]
    events = [number for number, take in enumerate(takes) if take.sentences]
    spans = [edges[number : number + 2] for number in events]
    for sentences in zip(*(takes[number].sentences for number in events), strict=True):
        yield {"duration": edges[-1], "timestamps": spans, "sentences": sentences}


def write_split(
    folder: epath.Path, split: str, stories: Iterable[list[Take]], rate: int, chance: Random
) -> None:
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    names = [split] if split == "train" else [split, f"{split}_2"]
    references: dict[str, dict[str, object]] = {}
    for number, story in enumerate(tqdm(stories, split, unit=" videos", delay=2)):
        id, takes = f"{split}_{number:04d}", list(with_pauses(story, rate, chance))
        encode(takes, rate, folder / "videos" / f"{id}.mp4")
        for name, entry in zip(names, annotations(takes, rate), strict=False):
            references.setdefault(name, {})[id] = entry
    for name, videos in references.items():
        files.write_text(folder / f"{name}.json", json.dumps(videos) + "\n")


def write_photos(folder: epath.Path, photos: Sequence[Photo]) -> None:
    """As `aiem train --images` reads them."""
    folder.mkdir()
    with open(folder / "captions.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption"])
        for photo in tqdm(photos, "photos", unit=" photos", delay=2):
            square(photo).save(folder / photo.path.name, quality=95)
            table.writerows([photo.path.name, caption] for caption in photo.captions)


def make(args: argparse.Namespace) -> None:
    out, wanted = files.absolute(args.out), {"actions": args.ucf101, "scenes": args.flickr8k}
    for name, source in wanted.items():
        if source and (out / name).exists():
            raise AiemError(f"{out / name} exists: delete it, or choose another folder")
    clips = ucf101(args.ucf101, SENTENCES, args.seed) if args.ucf101 else {}
    photos = flickr8k(args.flickr8k, args.seed) if args.flickr8k else {}
    stories: dict[str, Callable[[str, Random], Iterator[list[Take]]]] = {
        "actions": lambda split, chance: action_stories(clips[split], split, chance),
        "scenes": lambda split, chance: scene_stories(photos[split], chance),
    }
    files.remove_scratch(out, idle_seconds=3600)
    for name in (name for name, source in wanted.items() if source):
        with files.replacing(out / name) as folder:
            for split in SPLITS:
                chance = Random(f"{args.seed} {name} {split}")
                first = itertools.islice(stories[name](split, chance), args.most)
                write_split(folder, split, first, RATES[name], chance)
            if name == "scenes":
                write_photos(folder / "photos", photos["train"][: args.most and 7 * args.most])
        print(out / name)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", metavar="OUT", help="gets actions/ and scenes/")
    parser.add_argument("--ucf101", metavar="DIR", help="the unpacked clips, for actions")
    parser.add_argument("--flickr8k", metavar="DIR", help="the photos and captions, for scenes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--most", type=int, metavar="N", help="videos a split, for a quick try")
    args = parser.parse_args(argv)
    if not (args.ucf101 or args.flickr8k):
        parser.error("give --ucf101, --flickr8k or both")
    if args.most is not None and args.most < 1:
        parser.error("--most must be at least 1")
    try:
        make(args)
    except (AiemError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
