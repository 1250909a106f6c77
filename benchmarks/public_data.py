"""Finds the clips of UCF101 and the photos of Flickr8k in a user's downloads, and splits them."""

import random
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from etils import epath

from aiem_jax.annotations.ids import VIDEO_SUFFIXES
from aiem_jax.annotations.tables import parse_table, read_text
from aiem_jax.data.images.image_folder import COLUMNS
from aiem_jax.errors import AiemError, some_of
from aiem_jax.media.images import SUFFIXES
from aiem_jax.media.library import walk
from aiem_jax.platform import files

SPLITS = ("train", "val", "test")

# The clips of one UCF101 group were cut from one source video, so a group is never divided.
GROUPS = {"train": range(1, 18), "val": range(18, 22), "test": range(22, 26)}
CLIPS_AN_ACTION = {"train": 29, "val": 5, "test": 5}

PHOTOS = {"train": 5000, "val": 1000, "test": 1000}
FEWEST_PHOTOS = 3  # of a split: one video's
PHOTO_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
_TOKEN_FILE, _KAGGLE_FILE = "Flickr8k.token.txt", "captions.txt"

Clips = dict[str, list[epath.Path]]  # by action


@dataclass(frozen=True)
class Photo:
    path: epath.Path
    captions: Sequence[str]  # two or more


def ucf101(folder: str, actions: Collection[str], seed: int) -> dict[str, Clips]:
    """Each split's clips."""
    groups = defaultdict(list)
    for name, path in _by_name(folder, VIDEO_SUFFIXES).items():
        if parts := re.fullmatch(r"v_([A-Za-z]+)_g(\d\d)_c\d\d\.\w+", name):
            groups[parts[1], int(parts[2])].append(path)
    splits: dict[str, Clips] = {split: {} for split in SPLITS}
    for split, numbers in GROUPS.items():
        for action in actions:
            clips = [path for number in numbers for path in groups[action, number]]
            if not clips:
                raise AiemError(
                    f"{folder} has no clip of {action} in groups {numbers[0]} to {numbers[-1]}, "
                    f"such as v_{action}_g{numbers[0]:02d}_c01.avi"
                )
            random.Random(f"{seed} {split} {action}").shuffle(clips)
            splits[split][action] = clips[: CLIPS_AN_ACTION[split]]
    return splits


def flickr8k(folder: str, seed: int) -> dict[str, list[Photo]]:
    """Each split's photos, shuffled. Flickr8k's own lists decide the splits if they are there."""
    found = _by_name(folder, SUFFIXES | {".txt"})
    captions = _captions(found, folder)
    # As published, the captions name one photo that does not exist.
    names = sorted(name for name, texts in captions.items() if name in found and len(texts) > 1)
    if 2 * len(names) <= len(captions):
        raise AiemError(
            f"only {len(names):,} of the {len(captions):,} captioned photos are in {folder} and "
            "have two captions: name the folder that holds both the photos and the captions"
        )
    random.Random(f"{seed} photos").shuffle(names)
    splits = {}
    for split, members in _divided(names, found, folder).items():
        if len(members) < FEWEST_PHOTOS:
            raise AiemError(f"{folder} has {len(members)} photos for {split}, too few for a video")
        splits[split] = [Photo(found[name], captions[name]) for name in members[: PHOTOS[split]]]
    return splits


def _by_name(folder: str, suffixes: Collection[str]) -> dict[str, epath.Path]:
    if not files.absolute(folder).is_dir():
        raise AiemError(f"{folder} is not a folder")
    return dict(sorted((path.name, path) for path in walk(files.absolute(folder), suffixes)))


def _captions(found: dict[str, epath.Path], folder: str) -> dict[str, list[str]]:
    rows = []
    if file := found.get(_TOKEN_FILE):
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if parts := re.fullmatch(r"(\S+)#\d+\s(.*)", line):
                rows.append((parts[1], parts[2].strip()))
            elif line.strip():
                raise AiemError(f"{file}, line {number}: expected PHOTO.jpg#0, a tab and a caption")
    elif file := found.get(_KAGGLE_FILE):
        table = parse_table(read_text(file), str(file), COLUMNS)
        rows = [(row["image"], row["caption"]) for row in table]
    else:
        raise AiemError(f"{folder} holds neither {_TOKEN_FILE} nor {_KAGGLE_FILE}")
    captions = defaultdict(list)
    for name, caption in sorted(rows):
        if caption:
            captions[name].append(caption)
    return captions


def _divided(names: list[str], found: dict[str, epath.Path], folder: str) -> dict[str, list[str]]:
    absent = [name for name in PHOTO_LISTS.values() if name not in found]
    if len(absent) == len(PHOTO_LISTS):
        held = min(PHOTOS["val"], len(names) // 8)
        return {"train": names[2 * held :], "val": names[:held], "test": names[held : 2 * held]}
    if absent:
        raise AiemError(f"{folder} has some of Flickr8k's split lists, but not {some_of(absent)}")
    split_of: dict[str, str] = {}
    for split, file in PHOTO_LISTS.items():
        for name in read_text(found[file]).split():
            if split_of.setdefault(name, split) != split:
                raise AiemError(f"{found[file]}: {name} is also in {PHOTO_LISTS[split_of[name]]}")
    return {split: [name for name in names if split_of.get(name) == split] for split in SPLITS}
