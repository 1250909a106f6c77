import csv
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath

from aiem_jax.cli.main import main
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Dataset, gather
from aiem_jax.data.splits import Inputs
from aiem_jax.online.job import OnlineJob
from aiem_jax.online.time_tokens.prepare import prepare
from aiem_jax.online.time_tokens.search import TimeTokenSearch
from aiem_jax.sweep.file import load_sweep, sweep_names
from aiem_jax.sweep.plan import Plan, Sources
from aiem_jax.train.mesh import make_mesh, place_batch
from aiem_jax.train.step import TrainStep
from aiem_jax.train.stopping import StopRequest
from tests.sweep.files import write_sweep
from tests.tiny_data import flags, paper_config, stream_config, write_dataset
from tests.tiny_images import write_folder

pytestmark = pytest.mark.slow

SWEEP = """
def get_sweep(config):
    first = {"pretrain": ["captions"]}
    return {"rows": [
        {"name": "with", **first},
        {"name": "no table", "table": "missing", **first},
        {"name": "without", "retrieve": False, **first},
    ]}
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


def test_a_sweep_by_index_and_then_in_sequence(tmp_path, data, towers, capsys, monkeypatch):
    retrieved, caption = set(), TimeTokenSearch._slots

    def watched(model, *arguments, **how):
        retrieved.add(model.decoding.retrieves)
        return caption(model, *arguments, **how)

    monkeypatch.setattr(TimeTokenSearch, "_slots", watched)
    (tmp_path / "mine.py").write_text(SWEEP)
    values = stream_config(towers) | {"train.steps": 60, "train.learning_rate": 5e-3}
    values |= {"train.validate_every": 60, "train.checkpoint_every": 60}
    words = [
        "sweep",
        tmp_path / "mine.py",
        "--config",
        "aiem_small",
        "--workdir",
        tmp_path / "work",
    ]
    words += ["--videos", data / "videos", "--train", data / "train.json"]
    words += ["--val", data / "val.json", "--images", write_folder(tmp_path / "photos")]
    words += ["--tables", tmp_path, "--captions.train.steps", "2", *flags(values)]

    def sweep(*more):
        return main([*map(str, words), *more]), *capsys.readouterr()

    assert "starts from run 0" in sweep("--index", "1")[2]
    assert sweep("--index", "0")[:2] == (0, "")
    status, table, messages = sweep()
    assert status == 1 and "1 of 3 runs failed" in messages and "captions) is finished" in messages
    assert table == (tmp_path / "work/results/mine/table.md").read_text()
    assert "| without | 1 of 1 |" in table and "| no table | 0 of 1 |" in table
    states = [line.split("\t")[3][:6] for line in sweep("--list")[1].splitlines()]
    assert states == ["finish", "finish", "failed"]
    assert "Training" not in sweep()[2]

    with open(tmp_path / "work/results/mine/runs.csv") as file:
        rows = {row["row"]: row for row in csv.DictReader(file)}
    for name, more in [("with", []), ("without", ["--no-retrieval"])]:
        model = tmp_path / "work" / rows[name]["folder"] / "model"
        command = ["evaluate", str(model), "--videos", str(data / "videos")]
        assert main([*command, "--references", str(data / "val.json"), "--json", *more]) == 0
        scores = json.loads(capsys.readouterr().out)
        assert 0 < float(rows[name]["cider"]) == pytest.approx(scores["cider"], abs=1e-3)
    assert retrieved == {True, False}


def test_each_distinct_variant_takes_a_step(tmp_path, data, towers):
    tiny = paper_config(towers) | {"vision.grid": 1, "time.frames_per_segment": 1}
    tiny |= {"time.segments": 16, "retrieval.fusion_k": 10, "train.batch_size": 2}
    tiny |= {"vision.frame_size": 12}  # so that a tile of the grid has 8 pixels
    embedder = {"retrieval.embedder": tiny.pop("retrieval.embedder")}  # not all sweeps read it
    dataset = Dataset(Inputs(str(data / "videos")), [str(data / "train.json")])
    scored = Dataset(dataset.inputs, dataset.train, [str(data / "val.json")])
    (tmp_path / "list.txt").write_text("shining light\nglowing\n")
    table, folder = tmp_path / "table", epath.Path(tmp_path)
    words = ["--list", tmp_path / "list.txt", "--embedder", towers["clip"], "--out", table]
    assert main(["phrases", *map(str, words)]) == 0

    variants = {}
    of_aiem = {name for name in sweep_names() if not name.startswith("contexts")}
    for name in of_aiem - {"table8", "table9", "table10", "table13"}:  # see test_pretrain
        plan = Plan(load_sweep(name, None, tiny), Sources(scored, None, "tables"), folder)
        for run in plan.runs:
            own = {"retrieval.table": str(table) if run.settings.retrieval.table else ""}
            variants[run.settings.override(own | embedder)] = f"{name}: {run.label}"
    assert len(variants) == 22

    mesh = make_mesh((1, 1, 1))
    fresh = np.random.default_rng(0)  # drawing the weights here saves compiling initialisers
    for settings, label in variants.items():
        job = OnlineJob(*prepare(settings, gather(settings, dataset, folder), None, False))
        stepper = TrainStep(job.objective, job.settings, mesh)
        state = jax.tree.map(
            lambda a: jax.device_put(fresh.uniform(0, 0.1, a.shape).astype(a.dtype), a.sharding),
            stepper.abstract,
        )
        [rows] = job.batches(Positions(range(1), 2, [0, 1]))
        batch, votes = place_batch(rows, mesh, 2), StopRequest(mesh).votes()
        metrics = stepper.step(state, job.frozen(mesh), batch, votes)[1]
        assert 0 < metrics.loss < np.inf and 0 < metrics.grad_norm < np.inf, label


def test_folds_score_as_evaluate_does(tmp_path, data, towers, capsys, monkeypatch):
    monkeypatch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
    values = {"vision.name": towers["dinov2"], "retrieval.embedder": towers["bert"]}
    values |= {"vision.frame_size": 16, "model.width": 16, "spans.width": 16, "spans.layers": 2}
    values |= {"train.steps": 30, "train.learning_rate": 0.01, "train.warmup_steps": 2}
    values |= {"model.mlp_width": 16, "spans.span_width": 8, "decoder.layers": 1}
    videos, files = ["--videos", data / "videos"], [data / "train.json", data / "val.json"]

    def aiem(*words):
        assert main(list(map(str, words))) == 0
        return capsys.readouterr()

    words = ["sweep", write_sweep(tmp_path, [{"name": "a"}]), "--config", "small", *flags(values)]
    words += ["--workdir", tmp_path, *videos, "--train", files[0], "--val", files[1]]
    table, messages = aiem(*words, "--folds", 2)
    assert "on 11 videos" in table and "| Blind baseline |" in table
    held_out = re.findall(r"for validation: (.*)", messages)
    with open(tmp_path / "results/mine/runs.csv") as file:
        folds = list(csv.DictReader(file))
    said = [json.loads(Path(fold["predictions"]).read_text())["results"] for fold in folds]
    for own, names in zip(said, held_out, strict=True):
        assert own.keys().isdisjoint(names.split(", "))

    annotated = json.loads(files[0].read_text()) | json.loads(files[1].read_text())
    (every := tmp_path / "every.json").write_text(json.dumps(annotated))
    (joined := tmp_path / "joined.json").write_text(json.dumps({"results": said[0] | said[1]}))
    (first := tmp_path / "first.json").write_text(json.dumps({n: annotated[n] for n in said[0]}))
    with open(tmp_path / "results/mine/table.csv") as file:
        [row] = csv.DictReader(file)
    model = Path(folds[0]["folder"], "model")
    scored = json.loads(aiem("score", joined, every, "--json").out)
    evaluated = json.loads(aiem("evaluate", model, *videos, "--references", first, "--json").out)
    assert 0 < float(row["f1_mean"]) == pytest.approx(scored["f1"], abs=0.01)
    assert 0 < float(folds[0]["f1"]) == pytest.approx(evaluated["f1"], abs=0.01)
