import json
import math

import pytest

from aiem_jax.data.annotations import AnnotatedVideo, read_annotations
from aiem_jax.errors import AiemError
from aiem_jax.events import Event


def write(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def vitt(id, *marks):
    return json.dumps({"id": id, "annotations": [{"timestamp": t, "tag": s} for t, s in marks]})


def test_activitynet_keeps_order_and_times_as_written(tmp_path):
    video = {"duration": 9, "timestamps": [[5, 9.01], [2, 2]], "sentences": [" B\n", "é"]}
    (videos,) = read_annotations(write(tmp_path / "a.json", {"v_a": video}), "train")
    assert videos == {"v_a": AnnotatedVideo("v_a", 9, (Event(5, 9.01, "B"), Event(2, 2, "é")))}
    assert videos["v_a"].events_within(9) == videos["v_a"].events


def test_youcook2_gives_the_subset_of_the_split(tmp_path):
    steps = [{"segment": [1, 2], "id": 0, "sentence": "stir"}]
    database = {s: {"subset": s, "annotations": steps} for s in ("training", "validation")}
    file = write(tmp_path / "y.json", {"database": database})
    assert list(read_annotations(file, "train")[0]) == ["training"]
    assert read_annotations(file, "val")[0]["validation"].events == (Event(1, 2, "stir"),)


def test_vitt_has_a_set_per_annotator_and_an_open_last_end(tmp_path):
    lines = [vitt("a", (4000, "late"), (500, "early")), vitt("b", (0, "x")), vitt("a", (0, "y"))]
    file = write(tmp_path / "ViTT-annotations.json", "\n".join(lines) + "\n\n")
    first, second = read_annotations(file, "val")
    assert first["a"].events == (Event(4, math.inf, "late"), Event(0.5, 4, "early"))
    assert first["a"].events_within(7) == (Event(4, 7, "late"), Event(0.5, 4, "early"))
    assert list(second) == ["a"]

    write(tmp_path / "dev_id.txt", "b\r\n")
    assert [list(videos) for videos in read_annotations(file, "val")] == [["b"]]
    test_ids = write(tmp_path / "test_id.txt", "a\n")
    assert [list(videos) for videos in read_annotations(test_ids, "val")] == [["a"], ["a"]]


def test_a_youcook2_subset_is_read_as_typed_or_reported(tmp_path, caplog):
    subsets = ["Validation", " validation. ", "ｖalidation", "TRAINING", "testing", "dev"]
    database = {str(n): {"subset": s, "annotations": []} for n, s in enumerate(subsets)}
    (videos,) = read_annotations(write(tmp_path / "y.json", {"database": database}), "val")
    assert list(videos) == ["0", "1", "2"]
    assert caplog.messages[0].endswith("testing: 5 ('dev')")


@pytest.mark.parametrize("layout", ["{}\r{}\r", "{}\r\n{}", "[\n {},\n {}\n]"])
def test_vitt_is_read_as_other_tools_save_it(tmp_path, layout):
    text = layout.format(vitt("\xe9", (0, "x")), vitt(" e\u0301 ", (500, "y")))
    sets = read_annotations(write(tmp_path / "v.json", text), "val")
    assert [videos["\xe9"].events[0].start for videos in sets] == [0, 0.5]


def test_ids_that_nearly_match_are_reported(tmp_path, caplog):
    read_annotations(write(tmp_path / "v.json", f"{vitt('ab')}\n{vitt('AB')}"), "val")
    assert "'ab' and 'AB' are read as two different videos" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":\n {"timestamps": [,', "line 2, column 18: malformed JSON"),
        ('{"a": {"timestamps": [[0, NaN]], "sentences": ["x"]}}', "a, event 1: the end .* NaN"),
        ('{"a": {"timestamps": [[0, 1]], "sentences": [null]}}', "sentence should be text"),
        ('{"a": {"timestamps": [[0, 1]], "sentences": []}}', "1 timestamps and 0 sentences"),
        ('{"a": {"sentences": []}}', 'video a has no "timestamps"'),
        ('{"a": {}, "a": {}}', "'a' appears twice"),
        ('{"database": {"a": {"subset": "testing"}}}', 'no videos whose "subset" is "validation"'),
        (vitt("a", (0, "x")) + "\n{oops", "line 2, column 2"),
        (f"{vitt(None)}\n{vitt('a')}", 'line 1: "id" should be text, not null'),
        (f"[{vitt('a')}, {vitt(' ')}]", 'record 2: the "id" is empty'),
        ("\n", "is empty"),
        ("{}", "annotates no videos"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_errors_name_the_file_and_the_place(tmp_path, text, message):
    with pytest.raises(AiemError, match=rf"bad\.json.*{message}"):
        read_annotations(write(tmp_path / "bad.json", text), "val")


def test_both_published_youcook2_layouts_agree(shared):
    folder = shared / "data/annotations/youcook2"
    (own,) = read_annotations(folder / "youcookii_annotations_trainval.json", "val")
    (converted,) = read_annotations(folder / "val_activitynet_layout.json", "val")
    assert len(own) == 457
    assert {f"v_{id}": v.events for id, v in own.items()} == {
        id: video.events for id, video in converted.items()
    }
