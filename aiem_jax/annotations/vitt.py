"""ViTT: a record for each video and annotator, with start times in milliseconds.

`ViTT-annotations.json` gives only starts, so an event lasts until the next one or the video's end.
`--train` reads the videos of the `train_id.txt` beside that file, and other options read those of
`dev_id.txt`. If the list is missing, all videos are read. For the test split, give `test_id.txt`
itself.
"""

from etils import epath

from aiem_jax.annotations.ids import bare_id
from aiem_jax.annotations.json_fields import Records, field, id_of, number, typed_field
from aiem_jax.annotations.records import Contents, Entry, by_annotator, contents, until_the_next
from aiem_jax.annotations.tables import read_text
from aiem_jax.errors import AiemError

LAYOUT = "ViTT"
ANNOTATIONS = "ViTT-annotations.json"
ID_LISTS = {"train": "train_id.txt", "val": "dev_id.txt"}


def read_vitt(records: Records, name: str, ids: epath.Path | None) -> Contents:
    wanted = set(map(bare_id, read_text(ids).split())) if ids else None
    entries = []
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
            entries.append(Entry(id, until_the_next(marks)))
    if ids and not entries:
        raise AiemError(f"{ids} lists none of the videos in {name}")
    return Contents(LAYOUT, [contents(LAYOUT, name, own).sets[0] for own in by_annotator(entries)])
