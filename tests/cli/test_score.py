import json
import subprocess
import sys

import pytest

from aiem_jax.cli.main import main
from aiem_jax.events import Event
from aiem_jax.metrics.submission import submission

STORY = [Event(0, 1, "a man slices an onion"), Event(1, 2, "the soup is served")]


@pytest.fixture(autouse=True)
def files_and_no_java(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    (tmp_path / "a.json").write_text(json.dumps(submission({"v_x": STORY, "v_y": STORY})))
    (tmp_path / "b.json").write_text(json.dumps(submission({"x": STORY})))
    rows = [f"{id}.mp4;{e.start};{e.end};{e.sentence}" for id in "xy" for e in STORY]
    (tmp_path / "r.csv").write_text("\n".join(["video;start;end;sentence", *rows]))


def test_json_goes_to_stdout_and_notes_to_stderr(capsys):
    assert main(["score", "b.json", "r.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    scores = json.loads(out)
    assert (scores["protocol"], scores["f1"], scores["per_video"]["x"]["f1"]) == (
        "default",
        50,
        100,
    )
    assert "meteor" not in scores
    assert "1 video (y)" in err
    assert "install Java" in err


def test_the_table_names_its_protocol(capsys):
    assert main(["score", "b.json", "r.csv", "--protocol", "anet2018", "--per-video"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("Protocol anet2018")
    assert lines[3].split()[:6] == ["overall", "500.00", *["50.00"] * 4]
    assert lines[-1].split() == ["y", *["0.00"] * 5]


def test_compare_gives_differences_and_says_whose_videos_are_missing(capsys):
    assert main(["score", "a.json", "r.csv", "--compare", "b.json", "--json"]) == 0
    out, err = capsys.readouterr()
    f1 = json.loads(out)["compare"]["differences"]["f1"]
    assert f1 == {"difference": 50, "low": 0, "high": 100}
    assert "B: Missing" in err
    assert main(["score", "a.json", "r.csv", "--compare", "b.json"]) == 0
    assert "+50.00" in capsys.readouterr().out


def test_the_breakdown_adds_one_key_for_each_system(capsys):
    def printed(*options):
        assert main(["score", "b.json", "r.csv", *options]) == 0
        return capsys.readouterr().out

    scores = json.loads(printed("--json", "--breakdown"))
    assert scores.pop("breakdown")["shares"]["missed"] == 50
    assert scores == json.loads(printed("--json"))
    both = json.loads(printed("--json", "--breakdown", "--compare", "a.json"))
    assert both["breakdown"]["counts"]["missed"] == 2
    assert both["compare"]["other"]["breakdown"]["counts"]["missed"] == 0
    assert printed("--breakdown").count("Where the points go") == 1
    assert printed("--breakdown", "--compare", "a.json").count("Where the points go") == 2


def test_videos_give_vitt_its_last_ends(tmp_path, capsys):
    import av

    with av.open(str(tmp_path / "x.mp4"), "w") as file:
        stream = file.add_stream("mpeg4", rate=2, width=16, height=16)
        for frame in [*(av.VideoFrame(16, 16, "yuv420p") for _ in range(20)), None]:
            file.mux(stream.encode(frame))
    marks = [{"timestamp": 1000 * event.start, "tag": event.sentence} for event in STORY]
    (tmp_path / "vitt.json").write_text(json.dumps({"id": "x", "annotations": marks}))
    for options, f1 in (([], 100), (["--videos", "."], 50)):
        assert main(["score", "b.json", "vitt.json", "--json", *options]) == 0
        out, err = capsys.readouterr()
        assert json.loads(out)["f1"] == f1
        assert ("no known duration" in err) == (not options)


def test_swapped_arguments_are_named(capsys):
    assert main(["score", "r.csv", "a.json"]) == 0
    assert "a.json holds predictions" in capsys.readouterr().err


def test_times_in_another_unit_are_refused_by_a_duration_or_else_noted(tmp_path, capsys):
    video = {"timestamps": [[0, 1000], [1000, 2000]], "sentences": ["cut", "serve"]}
    (tmp_path / "ms.json").write_text(json.dumps({"x": video}))
    assert main(["score", "b.json", "ms.json"]) == 0
    assert "references' times are about 1,000 times" in capsys.readouterr().err
    (tmp_path / "ms.json").write_text(json.dumps({"x": video | {"duration": 2}}))
    assert main(["score", "b.json", "ms.json"]) == 1
    assert "Times must be in seconds" in capsys.readouterr().err


def test_columns_are_named_and_what_was_read_is_said(tmp_path, capsys):
    (tmp_path / "c.csv").write_text("film,start,end,what\nx,0,1,cut\nx,1,2,serve\nx,2,2,end")
    (tmp_path / "x.chapters.txt").write_text("0:00 cut\n0:01 serve\n")
    options = ["--columns", "video=film,sentence=what", "--json"]
    assert main(["score", "x.chapters.txt", "c.csv", *options]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["precision"] == 100
    assert "(video from 'film', start, end, sentence from 'what'): 3 events in 1 video" in err
    assert "1 of 3 events last under 0.1 s" in err


def test_scoring_imports_neither_jax_nor_tensorflow():
    program = (
        "import sys; from aiem_jax.cli.main import main; code = main(['score', 'a.json', 'r.csv'])"
        "; sys.exit(code or bool({'jax', 'tensorflow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_by_label_adds_its_keys_and_its_table_for_each_system(capsys):
    assert main(["score", "b.json", "r.csv", "--by-label", "--json", "--compare", "a.json"]) == 0
    report = json.loads(capsys.readouterr().out)
    for scores, share in (report, 50), (report["compare"]["other"], 100):
        soup = scores["by_label"]["the soup is served"]
        assert (scores["frame_accuracy"], scores["edit"], soup["recall"]) == (share,) * 3
    assert main(["score", "b.json", "r.csv", "--by-label"]) == 0
    assert "the soup is served -> (no event)" in capsys.readouterr().out


def test_show_puts_predictions_beside_references(capsys, tmp_path):
    (tmp_path / "p.csv").write_text("video,start,end,sentence\nx,5,6,later\nx,0,0.5,cuts\x1b[2J")
    assert main(["score", "p.csv", "r.csv", "--show", "x.mp4"]) == 0
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:5]]
    assert rows[0].startswith("0.00 1.00 a man slices an onion 0.50 0.00 0.50 ")
    assert "cuts" in rows[0] and rows[0].isprintable()
    assert rows[1:] == ["1.00 2.00 the soup is served -", "- 5.00 6.00 later"]
    assert main(["score", "p.csv", "r.csv", "--show", "z"]) == 1
    assert "no video z" in capsys.readouterr().err
