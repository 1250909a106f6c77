"""The commands, on tiny videos, and the paper's sizes on a few feature files."""

import itertools
import json
import os
import signal

import jax
import numpy as np
import pytest
from etils import epath

from aiem_jax import Captioner
from aiem_jax.cli.caption import FORMATS
from aiem_jax.cli.main import main
from aiem_jax.metrics import scorer
from aiem_jax.metrics.java import has_java
from aiem_jax.train import logs
from aiem_jax.two_stage.training.trainer import Trainer
from tests.tiny_data import train_command, write_dataset
from tests.train import processes
from tests.two_stage.tiny import TINY

pytestmark = pytest.mark.slow

STAGES = ["concepts", "context", "ranking", "pointer", "cross_entropy", "reinforce", "augmented"]


def logged(run):
    return logs.read_rows(epath.Path(run) / logs.METRICS)


@pytest.fixture(autouse=True, scope="module")
def four_devices_and_no_java():
    """Java would take longer to start than these tiny runs take to score."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "device_count", lambda: 4)
        patch.setattr(scorer, "has_java", lambda: False)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory, towers):
    """Trained on a mesh, and stopped in three stages. Gives the data, and the arguments."""
    data = write_dataset(tmp_path_factory.mktemp("data"))
    values = TINY | {"vision.name": towers["dinov2"], "mesh.fsdp": 2, "mesh.tensor": 2}
    values |= {"train.steps": 200, "train.validate_every": 100, "two_stage.captioner.embedding": 64}
    values |= {"two_stage.reinforce.step_share": 0.02, "two_stage.reinforce.augmented_share": 0.06}
    values |= {"two_stage.concepts.step_share": 0.1, "two_stage.context.step_share": 0.1}
    values |= {"two_stage.captioners": "basic+segment+location+local"}
    words = train_command(data, data / "run", values, "two_stage_small")
    line, to_stop = Trainer._line, {"context", "cross_entropy", "augmented"}

    def stopping(self, number, row):
        if row["step"] == 1 and self.stages[number].kind in to_stop:
            to_stop.remove(self.stages[number].kind)
            os.kill(os.getpid(), signal.SIGTERM)
        return line(self, number, row)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_line", stopping)
        assert [main(words) for _ in range(4)] == [143, 143, 143, 0]
    return data, words


def test_a_resumed_run_logs_each_step_once(run):
    rows = logged(run[0] / "run")
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    losses = {
        stage.split()[0]: [row["loss"] for row in own]
        for stage, own in itertools.groupby(rows, lambda row: row["stage"])
    }
    assert list(losses) == STAGES
    assert all(np.mean(losses[stage][-4:]) < losses[stage][0] for stage in STAGES[:5])
    assert losses["reinforce"][0] < -3  # minus the reward, which only a trained captioner earns


def test_the_export_is_evaluated_as_it_was_validated(run, tmp_path, capsys):
    data, model = run[0], str(tmp_path / "model")
    assert main(["export", str(data / "run"), "--out", model]) == 0
    words = ["--videos", str(data / "videos"), "--references", str(data / "val.json"), "--json"]
    assert main(["evaluate", model, *words]) == 0
    scores = json.loads(capsys.readouterr().out)
    validated = json.loads((data / "run" / logs.VALIDATION).read_text())
    assert 50 < scores["f1"] == pytest.approx(validated["f1"])
    assert 100 < scores["cider"] == pytest.approx(validated["cider"])


@pytest.mark.parametrize("format", FORMATS)
def test_captions_come_in_every_format(run, format, capsys):
    model, video = run[0] / "run/model", run[0] / "videos/val_0.mp4"
    assert main(["caption", str(model), str(video), "--format", format]) == 0
    said = capsys.readouterr().out
    assert any(event.sentence in said for event in Captioner.load(model).caption(video))


def test_a_sweep_takes_the_stages_of_the_run(run, tmp_path, capsys):
    data, words = run
    shared = [f"--config.two_stage.stages={data / 'run/stages'}", "--workdir", str(tmp_path)]
    shared += [f"--config.data.store={data / 'run/store'}"]
    for table, row in [(2, "| Fusion | 1 of 1 |"), (3, "| With predicted proposals | 1 of 1 |")]:
        assert main(["sweep", f"contexts_table{table}", *words[1:], *shared]) == 0
        table, messages = capsys.readouterr()
        assert row in table and "parameters" not in messages


def test_two_processes_train_as_one_does(tmp_path, towers):
    data = write_dataset(tmp_path / "data")
    values = TINY | {"vision.name": towers["dinov2"], "train.steps": 4}
    values |= {"two_stage.captioners": "basic+segment"}
    alone, together = (
        train_command(data, tmp_path / name, values, "two_stage_small") for name in ("one", "two")
    )
    results = processes.run_two(
        lambda at, n: [*together, "--coordinator", at, "--processes", 2, "--process-id", n]
    )
    for result in [*results, processes.run(alone)]:
        assert result.returncode == 0, result.stderr
    one, two = (processes.logged(tmp_path / name, "loss") for name in ("one", "two"))
    assert len(two) >= len(STAGES) and two == pytest.approx(one, rel=1e-3)
    assert (tmp_path / "two/model/model.json").exists()


def test_the_papers_sizes_take_a_step_of_each_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(scorer, "has_java", has_java)
    random, widths = np.random.default_rng(0), {"resnet": 2048, "i3d": 1024, "vggish": 128}
    words = iter(map("".join, itertools.product("bdfgkmnp", "aiou", "bdfgkmnp", "aio", "xz")))
    (tmp_path / "features").mkdir()
    annotations = {}
    for name in "abcd":
        for stream, width in (widths | {"objects": 2048}).items():
            np.save(tmp_path / f"features/{name}_{stream}", random.normal(size=(20, width)))
        sentences = [" ".join(itertools.islice(words, 30)) for _ in range(10)]
        spans = [[4 * n, 4 * n + 4] for n in range(10)]
        annotations[name] = {"duration": 42.7, "timestamps": spans, "sentences": sentences}
    (tmp_path / "train.json").write_text(json.dumps(annotations))
    values = {"train.steps": 1, "train.batch_size": 2, "two_stage.object_streams": "objects"}
    values |= {"two_stage.reinforce.meteor": 10 * has_java()}
    values |= {"data.hold_out": 0, "two_stage.rerank.keep": 5}
    values |= {"two_stage.captioners": "basic+object+semantic+segment+location+local+global"}
    run = tmp_path / "run"
    assert main(train_command(tmp_path, run, values, "two_stage", "features", val=False)) == 0
    rows = logged(run)
    assert [row["stage"].split()[0] for row in rows] == STAGES
    assert all(np.isfinite(row["loss"]) for row in rows)

    captioner = Captioner.load(run / "model")
    shapes = jax.tree.map(np.shape, captioner.model.pipeline.networks.weights)
    assert shapes["concepts"]["concepts"]["kernel"] == (1024, 1106)
    assert shapes["basic_object_semantic_segment_location_local_global"]["recurrent"][1] == 4 * 1024
    assert captioner.model.assets.captioner(("basic", "bi")).width == 512
    assert len(captioner.caption_features(sorted((tmp_path / "features").glob("a_*")), 42.7)) <= 5
