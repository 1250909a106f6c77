"""ViTT: a record for each video and annotator, with start times in milliseconds."""

from etils import epath

from aiem_jax.annotations.ids import bare_id
from aiem_jax.annotations.json_fields import Records, field, id_of, number, typed_field
from aiem_jax.annotations.records import (
    AnnotatedVideo,
    Annotations,
    Contents,
    until_the_next,
)
from aiem_jax.annotations.tables import read_text
from aiem_jax.errors import AiemError

LAYOUT = "ViTT"
ANNOTATIONS = "ViTT-annotations.json"
ID_LISTS = {"train": "train_id.txt", "val": "dev_id.txt"}


def read_vitt(records: Records, name: str, ids: epath.Path | None) -> Contents:
    """A video's first record goes to the first set, its second to the second, and so on."""
    wanted = set(map(bare_id, read_text(ids).split())) if ids else None
    versions: dict[str, list[AnnotatedVideo]] = {}
    for place, record in records:
        id = id_of(record, "id", place)
        if wanted is None or bare_id(id) in wanted:
            marks = (
                (
                    number(field(mark, "timestamp", place), f"{place}: a timestamp") / 1000,
                    typed_field(mark, "tag", str, place).strip(),
                )
                for mark in typed_field(record, "annotations", list, place)
            )
            versions.setdefault(id, []).append(AnnotatedVideo(id, None, until_the_next(marks)))
    if ids and not versions:
        raise AiemError(f"{ids} lists none of the videos in {name}")
    sets: list[Annotations] = [{} for _ in range(max(map(len, versions.values()), default=0))]
    for id, videos in versions.items():
        for annotator, video in zip(sets, videos, strict=False):
            annotator[id] = video
    return Contents(LAYOUT, sets)
