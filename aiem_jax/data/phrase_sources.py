"""The text that a phrase corpus is made from: training captions and HowTo100M subtitles."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aiem_jax.annotations import vitt
from aiem_jax.annotations.tables import parse_table, read_text
from aiem_jax.data.annotations import read_annotations
from aiem_jax.errors import AiemError
from aiem_jax.platform import files
from aiem_jax.platform.files import PathLike, absolute

MOST_SUBTITLE_BYTES = 16 << 30
_HELD_OUT = {"val", "valid", "validation", "dev", "test", "testing"}
_COLUMNS = {"start": ("start time",), "end": ("end time",), "text": ("subtitle", "caption")}


def read_captions(
    path: PathLike, columns: Mapping[str, str] | None = None
) -> Iterator[tuple[str, str]]:
    """A video's id and one sentence, for each training event."""
    for annotations in read_annotations(path, "train", columns):
        for video in annotations.values():
            yield from ((video.id, event.sentence) for event in video.events if event.sentence)


def held_out_ids(paths: Iterable[PathLike], columns: Mapping[str, str] | None = None) -> set[str]:
    return {
        id for path in paths for videos in read_annotations(path, "val", columns) for id in videos
    }


def held_out_sign(path: PathLike) -> str | None:
    """Why the file seems to hold validation or test text, if it does."""
    file = absolute(path)
    if file.name == vitt.ANNOTATIONS and not (file.parent / "train_id.txt").exists():
        return "it holds every split, and train_id.txt is not beside it"
    parts = {part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", file.stem)}
    if named := parts & _HELD_OUT:
        # YouCook2's file says which videos are which, whatever it is called.
        has_subsets = file.suffix.lower() == ".json" and '"subset"' in read_text(file)
        return None if has_subsets else f"its name says '{min(named)}'"
    if file.parent.name.lower() in ("val", "valid", "validation"):
        return f"its folder is called '{file.parent.name}'"
    return None


def read_subtitles(path: PathLike) -> Iterator[tuple[str, str]]:
    """Each video's id and speech, from a CSV named by the id, a folder of them, or one JSON."""
    source = files.as_path(path)
    if source.is_dir():
        found = sorted(file for file in source.iterdir() if not file.name.startswith("."))
        sources = [file for file in found if file.suffix.lower() in (".csv", ".json")]
        if not sources:
            raise AiemError(f"{path} holds no .csv or .json subtitles")
    else:
        sources = [source]
    for file in sources:
        text = read_text(file, MOST_SUBTITLE_BYTES)
        if file.suffix.lower() == ".json":
            yield from _from_json(text, str(file))
        elif text.strip():
            rows = parse_table(text, str(file), _COLUMNS, is_data=_starts_with_times)
            yield file.stem, _joined(row["text"] for row in rows)


def _starts_with_times(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[\d.,:]+", cell) for cell in cells[:2])


def _from_json(text: str, name: str) -> Iterator[tuple[str, str]]:
    def speech(entry: dict[str, Any]) -> Any:
        # Joined while parsing: HowTo100M's 136 million lines would not fit in memory as lists.
        lines = entry.get("text")
        if not isinstance(lines, list):
            return entry
        return (_joined(line for line in lines if isinstance(line, str)),)

    try:
        videos = json.loads(text, object_hook=speech)
    except (ValueError, RecursionError) as error:
        raise AiemError(f"{name}: malformed JSON ({error})") from None
    if not isinstance(videos, dict) or not videos:
        raise AiemError(f'{name} should map video ids to "start", "end" and "text" lists')
    for id, video in videos.items():
        if not isinstance(video, tuple):
            raise AiemError(f'{name}, video {id} has no "text" list')
        yield id, video[0]


def _joined(lines: Iterable[str]) -> str:
    """Rolling subtitles begin by repeating the end of the line before. That is said once here."""
    speech: list[str] = []
    for line in lines:
        words = line.split()
        sizes = range(min(len(words), len(speech), 50), 0, -1)
        speech += words[next((size for size in sizes if speech[-size:] == words[:size]), 0) :]
    return " ".join(speech)
