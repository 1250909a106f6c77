"""The files of labelling tools, editors and data sets."""

import json

import pytest

from aiem_jax.data.annotations import read_annotations
from aiem_jax.errors import AiemError
from tests.annotations.rice import RICE, RINSE, film, read, rows, saved


def each(start, end, text):
    return [{start: a, end: b, text: sentence} for a, b, sentence in RICE]


ATTRIBUTES = {
    "1": {"aname": "Timeline", "type": 1, "options": {}},
    "2": {"aname": "Step", "type": 4, "options": {str(n): e[2] for n, e in enumerate(RICE, 1)}},
}
VIA = {
    "attribute": ATTRIBUTES,
    "file": {"7": {"fname": "pot.mp4"}},
    "view": {"1": {"fid_list": ["7"]}},
    "metadata": {
        "box": {"vid": "1", "z": [2], "av": {"1": "lid"}},
        **{n: {"vid": "1", "z": e[:2], "av": {"2": str(n)}} for n, e in enumerate(RICE, 1)},
    },
}
FRAMES = [
    {"ranges": [{"start": round(a * 10) + 1, "end": round(b * 10)}], "timelinelabels": [text]}
    for a, b, text in RICE
]
SOUND = [{"start": a, "end": b, "labels": [text]} for a, b, text in RICE]


def task(values, video="/data/upload/3/0a1b2c3d-pot.mp4", **data):
    result = [{"from_name": "steps", "value": value} for value in values]
    return {"id": 1, "data": {"video": video, **data}, "annotations": [{"result": result}]}


SAMPLES = {
    "pot.mp4.csv": "Start,End,Name\n" + rows("{0},{1},{2}"),
    "pot.csv": rows("{0},{1},{2}"),
    "pot.tsv": rows("{clock[0]}|{clock[1]}|{2}"),
    "pot-proj.llc": "{version: 1, mediaFileName: 'pot.mp4', cutSegments: [\n"
    + rows("{{start: {0}, end: {1}, name: '{2}',}},")
    + "]}",
    "Rice [pot].info.json": {"id": "pot", "chapters": each("start_time", "end_time", "title")},
    "goalstep.json": {
        "videos": [
            {"video_uid": "pot", "segments": each("start_time", "end_time", "step_description")}
        ]
    },
    "via.json": VIA,
    "via.csv": f"# Exported using VGG Image Annotator\n# ATTRIBUTE = {json.dumps(ATTRIBUTES)}\n"
    "# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata\n"
    + rows('"1_a","[""pot.mp4""]",0,"[{0},{1}]","[]","{{""1"":""_DEFAULT"",""2"":""{n}""}}"'),
    "via_segments.csv": "# CSV_HEADER = metadata_id,file_list,temporal_segment_start,"
    "temporal_segment_end,metadata\n"
    + rows('"1_a","[""https://host/in/pot.mp4?key=1""]",{0},{1},"{{""Step"":""{2}""}}"'),
    "studio.json": [task(FRAMES, fps=10), {"data": {"video": "not done.mp4"}, "annotations": []}],
    "studio_sound.json": [task(SOUND, "/data/local-files/?d=day%201/pot.mp4")],
    "studio_min.json": [{"clip": "s3://b/pot.mp4", "x": SOUND, "annotator": 1, "annotation_id": 1}],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_gives_the_same_events(tmp_path, name):
    text = SAMPLES[name] if isinstance(SAMPLES[name], str) else json.dumps(SAMPLES[name])
    assert read(saved(tmp_path / name, text)) == {"pot": RICE}


def test_label_studio_counts_at_its_own_rate_and_may_have_two_annotators(tmp_path):
    file = saved(tmp_path / "a.json", json.dumps([task(FRAMES), task([], "quiet.mp4")]))
    with pytest.raises(AiemError, match=r"frameRate.*--columns fps=N$"):
        read(file, film(tmp_path / "v/pot.mp4", 1))
    assert read(file, fps="10") == {"pot": RICE, "quiet": []}
    sets = read_annotations(saved(file, json.dumps([task(SOUND), task(SOUND[:1])])), "val")
    assert [len(videos["pot"].events) for videos in sets] == [3, 1]


def test_didemo_takes_the_commonest_choice(tmp_path):
    record = {"video": "pot.mp4", "description": "x", "times": [[0, 0], [2, 3], [2, 3]]}
    assert read(saved(tmp_path / "a.json", json.dumps([record]))) == {"pot": [(10, 20, "x")]}


def test_thumos_trains_on_its_validation_videos(tmp_path):
    steps = [{"label": label, "segment": [1, 2]} for label in ("Dive", "Ambiguous")]
    database = {name: {"subset": name, "annotations": steps} for name in ("Validation", "Test")}
    file = saved(tmp_path / "a.json", json.dumps({"database": database}))
    assert read(file, split="train") == {"Validation": [(1, 2, "Dive")]}
    assert list(read(file)) == ["Test"]


def test_a_download_without_chapters_is_not_annotated(tmp_path):
    saved(tmp_path / "a.info.json", json.dumps(SAMPLES["Rice [pot].info.json"]))
    saved(tmp_path / "b.info.json", json.dumps({"id": "b", "extractor": "youtube"}))
    assert read(tmp_path) == {"pot": RICE}


def test_a_label_for_each_frame(tmp_path):
    labels = "background\n" * 5 + "take\n" * 10 + "pour\n" * 5
    folder = saved(tmp_path / "groundTruth/a.txt", labels).parent
    expected = {"a": [(1, 3, "take"), (3, 4, "pour")]}
    with pytest.raises(AiemError, match="has a label for each frame"):
        read(folder)
    assert read(folder, film(tmp_path / "v/a.mp4", 4, 10)) == expected  # every second frame
    with pytest.raises(AiemError, match="has 20 labels for a video of 30 frames"):
        read(folder, film(tmp_path / "v/a.mp4", 3, 10))
    saved(tmp_path / "mapping.txt", "0 take\n1 pour\n")
    assert read(tmp_path, fps="5") == expected
    saved(folder / "b.txt", labels)
    assert read(saved(tmp_path / "splits/test.split1.bundle", "a.txt\n"), fps="5") == expected


EAF = f"""<?xml version="1.0" encoding="UTF-8"?><ANNOTATION_DOCUMENT><HEADER>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/in/sound.wav" MIME_TYPE="audio/x-wav"/>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/in/my%20pot.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="500"/>
</HEADER><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="0"/>
<TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="4000"/></TIME_ORDER><TIER TIER_ID="default"/>
<TIER TIER_ID="step"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>{RINSE}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="gloss"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a2" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>wash</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""


def test_an_elan_document(tmp_path):
    file = saved(tmp_path / "session.eaf", EAF)
    assert read(file, sentence="Step") == {"my pot": [(0.5, 4.5, RINSE)]}
    assert read(file, sentence="gloss") == {"my pot": [(0.5, 4.5, "wash")]}
    with pytest.raises(AiemError, match="holds the tiers 'step', 'gloss'"):
        read(file)
    with pytest.raises(AiemError, match="damaged ELAN document"):
        read(saved(file, EAF[:-30]))


@pytest.mark.parametrize("who", ["", "|", "|Ann", "|01"])
@pytest.mark.parametrize(
    "times",
    ["{clock[0]}|{clock[1]}", "{0:.1f}|{1:.1f}", "{ms[0]}|{ms[1]}|900",
     "{clock[0]}|{0:.1f}|{ms[0]}|{clock[1]}|{1:.1f}|{ms[1]}"],
)  # fmt: skip
def test_elans_export_with_any_of_its_columns(tmp_path, who, times):
    assert read(saved(tmp_path / "pot.txt", rows(f"step{who}|{times}|{{2}}"))) == {"pot": RICE}


def test_elans_export_may_name_its_video_and_a_table_is_not_taken_for_it(tmp_path):
    media = '"#file:///in/pot.mp4 -- offset: 0, duration: 00:00:20.000 / 20.000 / 20000"\n\n'
    text = media + rows("step||{clock[0]}|{clock[1]}|{2}")
    assert read(saved(tmp_path / "a.txt", text)) == {"pot": RICE}
    with pytest.raises(AiemError, match=r"give the \.eaf file"):
        read(saved(tmp_path / "a.txt", text.replace("offset: 0", "offset: 40")))
    for name, video in ("a.txt", "pot.mp4"), ("a.tsv", "pot"):
        assert read(saved(tmp_path / name, rows(video + "|{clock[0]}|{clock[1]}|{2}"))) == {
            "pot": RICE
        }
