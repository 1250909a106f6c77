"""One video's predictions beside its references, as text."""

from collections.abc import Sequence

from aiem_jax.annotations.ids import match_ids
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event
from aiem_jax.metrics.matching import Overlaps, overlaps, partners
from aiem_jax.metrics.scores import table
from aiem_jax.metrics.videos import Captions, line_up

_HEADING = ["Start", "End", "Reference", "tIoU", "Start", "End", "Prediction"]
_SENTENCE_COLUMNS = (2, 6)


def side_by_side(predictions: Captions, references: Sequence[Captions], name: str) -> str:
    """A table for each reference set, in order of time. A row pairs events that overlap best."""
    lineup = line_up(predictions, references)
    videos = {video.id: video for video in [*lineup.videos, *lineup.uneventful]}
    if not (match := match_ids([name], videos)):
        raise AiemError(f"the references have no video {name}: they have {some_of(videos)}")
    video = videos[match[name]]
    sets = [events for events in video.references if events] or [[]]
    return "\n\n".join(
        f"{video.id if video.id.isprintable() else ascii(video.id)}, in seconds\n"
        + _table(overlaps(video.predictions or (), events, video.id))
        for events in sets
    )


def _table(found: Overlaps) -> str:
    paired = partners(found, 0)
    rows: list[tuple[float, list[str]]] = []
    for number, event in enumerate(found.references):
        beside = ["", *_cells(None)]
        if number in paired:
            prediction, overlap = paired[number]
            beside = [f"{overlap:.2f}", *_cells(found.predictions[prediction])]
        rows.append((event.start, [*_cells(event), *beside]))
    taken = {prediction for prediction, _ in paired.values()}
    for number, event in enumerate(found.predictions):
        if number not in taken:
            rows.append((event.start, [*_cells(None), "", *_cells(event)]))
    rows.sort(key=lambda row: row[0])
    return table([_HEADING, *(cells for _, cells in rows)], left=_SENTENCE_COLUMNS)


def _cells(event: Event | None) -> list[str]:
    if event is None:
        return ["", "", "-"]
    return [f"{event.start:.2f}", f"{event.end:.2f}", " ".join(event.sentence.split())]
