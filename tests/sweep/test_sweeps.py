import os

import jax
import numpy as np
import pytest
from etils import epath

from aiem_jax import write_toy_dataset
from aiem_jax.cli.main import main
from aiem_jax.config import load_settings
from aiem_jax.data.phrase_store import subsample
from aiem_jax.data.prepare import Dataset, Images
from aiem_jax.data.splits import Inputs
from aiem_jax.errors import AiemError, Stopped
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files
from aiem_jax.sweep import runs as sweep_runs
from aiem_jax.sweep.file import load_sweep, sweep_names
from aiem_jax.sweep.plan import WITH, WITHOUT, Plan, Sources
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.tokens import TokenIds
from tests.sweep.files import write_sweep
from tests.tiny_data import stream_config

AIEM_SWEEPS = [name for name in sweep_names() if not name.startswith("contexts")]


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "events.json").write_text("{}")
    events = [str(tmp_path / "events.json")]

    def plan(name, preset=None, overrides=None, seeds=1, images=True, stages=None):
        dataset = Dataset(Inputs(str(tmp_path)), events, events)
        sources = Sources(dataset, Images(["images"]) if images else None, str(tmp_path))
        sweep = load_sweep(str(name), preset, overrides)
        return Plan(sweep, sources, epath.Path(tmp_path), seeds, stages)

    return plan


def test_every_point_of_every_sweep_builds(plan):
    assert ["section4_1", *(f"table{n}" for n in range(1, 14))] == AIEM_SWEEPS
    shallow = {f"{part}layers": "1" for part in ("model.reducer_", "model.segment_", "decoder.")}
    runs = {r.folder: r for name in AIEM_SWEEPS for r in plan(name, overrides=shallow).runs}
    # Which phrases a table holds does not shape the model.
    anonymous = {"retrieval.table": "", "retrieval.share": 1.0, "retrieval.chance": 1.0}
    anonymous |= {"start.model": "", "start.parts": "all"}
    for settings in {run.settings.override(anonymous) for run in runs.values()}:
        ids = TokenIds(49408, time_format(settings.time).bins)
        model = ConfiguredModel(settings, sizes_of(settings, ids, settings.decoder.max_tokens, 256))
        params = jax.eval_shape(model.initial_params, jax.random.key(0))
        assert ("fuse" in params) == (settings.retrieval.fusion_k > 0)


@pytest.mark.parametrize("preset", [None, "small", "base", "aiem_base"])
def test_rows_differ_and_apply_to_other_presets(plan, towers, preset):
    overrides = {"vision.name": towers["siglip"]} if preset else {}
    for name in AIEM_SWEEPS:
        made = plan(name, preset, overrides)
        assert len({(point.run, point.mode) for point in made.points}) == len(made.sweep.rows)


@pytest.mark.parametrize("preset", ["two_stage", "two_stage_small"])
def test_the_two_stage_sweeps_plan(plan, preset):
    for name in set(sweep_names()) - set(AIEM_SWEEPS):
        made = plan(name, preset, images=False)
        assert len({(point.run, point.mode) for point in made.points}) == len(made.sweep.rows)


def test_a_row_may_switch_off_a_part_that_the_command_line_sets(plan, tmp_path):
    off = {"retrieval.prefix_k": 0, "retrieval.fusion_k": 0}
    rows, overrides = [{"name": "on"}, {"name": "off", "values": off}], {"retrieval.folds": "3"}
    on, off = (run.settings for run in plan(write_sweep(tmp_path, rows), "small", overrides).runs)
    assert (on.retrieval.folds, on.retrieval.k > 0, off.retrieval.k) == (3, True, 0)
    with pytest.raises(AiemError, match=r"retrieval\.folds would change nothing"):
        plan(write_sweep(tmp_path, rows[1:]), "small", overrides)


def test_the_papers_conditions(plan):
    def settings(name):
        return [point.run.settings for point in plan(name).points]

    for name in set(AIEM_SWEEPS) - {"table7", "table9", "table12"}:
        assert {(s.time.frames_per_segment, s.image_size) for s in settings(name)} == {(1, 252)}
    for name in ("table10", "table11", "table12", "table13"):
        assert all(s.retrieval.chance in (0, 1) for s in settings(name))
    frames = [(s.images_per_segment, s.image_size) for s in settings("table7")]
    assert frames == [(1, 252), (9, 252), (1, 462)]

    runs = plan("table9").runs
    assert [run.after for run in runs] == [None, *runs[:2]]
    assert [run.settings.start.parts for run in runs[1:]] == ["decoder", "all"]
    for run, preset in zip(runs, ["caption_pretrain", "simulated_pretrain", "vitt"], strict=True):
        assert run.settings.train == load_settings(preset).train
    assert runs[2].settings.start.model == str(runs[1].folder)
    assert runs[2].settings.decoder.max_tokens >= load_settings("activitynet").decoder.max_tokens


def test_rows_seeds_and_sweeps_share_their_runs(plan):
    table1, table6 = plan("table1", seeds=2), plan("table6", seeds=2)
    assert len(table6.runs) == 1 + 3 * 2  # one pretraining, and three models for five rows
    assert [run.modes for run in table6.runs[:4]] == [set(), {WITHOUT}, *[{WITH, WITHOUT}] * 2]
    assert len({run.folder for run in table1.runs} & {run.folder for run in table6.runs}) == 5
    assert len({run.settings.data.store for run in table1.runs + table6.runs}) == 1
    every = {run.folder.name for name in AIEM_SWEEPS for run in plan(name).runs}
    assert sum(name.startswith("captions") for name in every) == 1


def test_a_run_is_named_by_what_it_learns(plan, tmp_path):
    def folders(**options):
        return [run.folder for run in plan("table9", **options).runs]

    def kept(**options):
        return [a == b for a, b in zip(folders(**options), usual, strict=True)]

    usual = folders()
    assert kept(overrides={"mesh.fsdp": "4"}) == [True, True, True]
    assert kept(stages={"simulated": {"train.steps": "9"}}) == [True, False, False]
    (tmp_path / "events.json").write_text("{ }")
    assert kept() == [True, True, False]


@pytest.mark.parametrize("name", ["a.srt", "a.csv"])
def test_a_run_is_named_by_the_files_in_a_folder_of_annotations(plan, tmp_path, name):
    (folder := tmp_path / "events.json").unlink()
    folder.mkdir()

    def run_with(text):
        (folder / name).write_text(text)
        return plan("table9").runs[-1].folder

    assert run_with("before") != run_with("after")


def test_another_preset_serves_for_every_stage(plan, towers):
    stages = {"captions": {"train.batch_size": "64"}}
    runs = plan("table8", "aiem_small", stream_config(towers), stages=stages).runs
    assert [run.settings.train.batch_size for run in runs] == [64, 8, 8, 8]
    assert [run.settings.time.format for run in runs] == ["video", "stream", "stream", "stream"]
    assert [run.after for run in runs] == [None, runs[0], runs[0], runs[1]]
    with pytest.raises(AiemError, match="needs --images"):
        plan("table8", images=False)


@pytest.mark.parametrize(
    "rows, message",
    [
        ([], "with rows"),
        ([{"name": "a", "value": {}}], "a row is a dict"),
        ([{"name": "a"}, {"name": "a"}], "two rows called 'a'"),
        ([{"name": "a", "pretrain": "captions"}], "pretrain must be a list"),
        ([{"name": "a", "values": {"train.step": 1}}], "row 'a': unknown config key"),
        ([{"name": "a", "values": {"spans.layers": 1}}], "row 'a': spans.layers would change"),
        ([{"name": "a", "train_share": 0}], "train_share must be"),
        ([{"name": "a", "inputs": {"video": "x"}}], "inputs must be a dict with any of videos"),
        ([{"name": "a", "train": "absent.json"}], "absent.json is missing"),
    ],
)
def test_mistakes_in_a_sweep_file(plan, tmp_path, rows, message):
    with pytest.raises(AiemError, match=message):
        plan(write_sweep(tmp_path, rows))


def test_subsamples_are_nested_and_keep_their_embeddings():
    phrases = [Phrase(str(n), 1, None) for n in range(200)]
    table = PhraseTable(phrases, np.arange(200, dtype="f4")[:, None], "", "")
    few, many = subsample(table, 0.1, 0), subsample(table, 0.5, 0)
    assert (len(few.texts), len(many.texts)) == (20, 100) and set(few.texts) < set(many.texts)
    assert [float(text) for text in few.texts] == few.embeddings[:, 0].tolist()
    assert few.texts != subsample(table, 0.1, 1).texts


def test_a_failure_spares_the_other_runs_and_a_stop_does_not(plan, monkeypatch):
    made, tried = plan("table10"), []
    pretraining, follower, independent = made.runs
    errors = {pretraining.folder: RuntimeError("out of memory\nand more")}

    def started(settings, data, folder, **_):
        tried.append(folder)
        raise errors[folder]

    monkeypatch.setattr(sweep_runs.driver, "started", started)
    monkeypatch.setattr(sweep_runs, "_score_apart", lambda run, *_: tried.append(run.folder))
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    assert sweep_runs.carry_out(made, made.runs) == [pretraining, follower]
    assert tried == [pretraining.folder, independent.folder]
    assert sweep_runs.state(pretraining) == "failed: RuntimeError: out of memory"
    assert "starts from run 0" in sweep_runs.state(follower)

    errors[pretraining.folder] = Stopped(3, 143)
    with pytest.raises(Stopped):
        sweep_runs.carry_out(made, made.runs)
    assert tried[2:] == [pretraining.folder]


@pytest.mark.parametrize(
    "words, message",
    [
        ("table1", "give --images or --no-pretraining"),
        ("table14 --no-pretraining", "neither a file nor a sweep"),
        ("table3 --no-pretraining", "needs --tables DIR"),
        ("table1 --no-pretraining --index 4", "from 0 to 3"),
        ("table1 --images x --simulated.train.steps 4", "would go unused"),
        ("table1 --no-pretraining --folds 1", "--folds must be group, or a number from 2"),
        ("table1 --no-pretraining --folds groups", "--folds must be group"),
        ("table1 --no-pretraining --config.spans.layers=1", "would change nothing here"),
        ("contexts_table2 --folds 3", "neither --folds nor a train_share"),
    ],
)
def test_mistakes_on_the_command_line(tmp_path, capsys, words, message):
    (events := tmp_path / "events.json").touch()
    paths = ["--workdir", tmp_path, "--videos", tmp_path, "--train", events, "--val", events]
    assert main(["sweep", *words.split(), *map(str, paths)]) == 1
    assert message in capsys.readouterr().err


def test_results_that_were_edited_are_replaced_only_on_request(tmp_path, capsys):
    (events := tmp_path / "events.json").write_text("{}")
    words = ["sweep", write_sweep(tmp_path, [{"name": "a"}]), "--workdir", tmp_path / "work"]
    words = [*map(str, [*words, "--videos", tmp_path, "--train", events, "--val", events])]
    assert [main([*words, "--report"]) for _ in range(2)] == [0, 0]
    (table := tmp_path / "work/results/mine/table.md").write_text("my notes")
    for more in (["--report"], []):
        assert main([*words, *more]) == 1
        assert "add --overwrite" in capsys.readouterr().err
    assert table.read_text() == "my notes" and not (tmp_path / "work/runs").exists()
    assert main([*words, "--report", "--overwrite"]) == 0 and "| a |" in table.read_text()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_results_are_not_reported_once_their_data_has_changed(tmp_path, version):
    dataset = write_toy_dataset(tmp_path / "data", 2, 1)
    sweep = load_sweep(str(write_sweep(tmp_path, [{"name": "a"}], measure="system")))

    def run():
        return Plan(sweep, Sources(dataset), epath.Path(tmp_path)).runs[0]

    content = {"scores": {mode: {"cider": 1.0} for mode in run().modes}}
    if version > 1:
        content["inputs"] = files.digest(run().stamps)
    files.write_manifest(run().folder / sweep_runs.RESULT, sweep_runs.FORMAT, version, content)
    (tmp_path / "data/features/notes.txt").touch()
    assert sweep_runs.is_finished(run())
    later = (run().folder / sweep_runs.RESULT).stat().mtime + 5
    os.utime(tmp_path / "data/features/val_0.npy", (later, later))
    assert not sweep_runs.result_of(run())
    assert "input files have changed" in sweep_runs.state(run())


def test_other_code_is_another_run_and_another_row_is_not(plan, tmp_path):
    def first_run(factor, seeds):
        (tmp_path / "mine.py").write_text(
            "import aiem_jax as aiem\nfrom ml_collections import ConfigDict\nCONFIG = __file__\n"
            f"aiem.register_loss('mine')(lambda *_: {factor})\n"
            "def get_config():\n    config = aiem.toy_config()\n"
            "    config.train.loss = 'mine'\n    return config\n"
            "def get_sweep(config):\n"
            f"    rows = [dict(name=str(n), values=dict(seed=n)) for n in range({seeds})]\n"
            "    return ConfigDict(dict(rows=rows))\n"
        )
        return plan(tmp_path / "mine.py", images=False).runs[0].folder

    assert first_run(1, 1) == first_run(1, 2) != first_run(2, 1)
