import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from etils import epath
from PIL import Image
from scipy import stats

from aiem_jax import write_toy_dataset
from aiem_jax.platform import files, outputs
from aiem_jax.sweep import markup, runs
from aiem_jax.sweep.file import load_sweep
from aiem_jax.sweep.plan import Plan, Sources
from aiem_jax.sweep.report import Report
from aiem_jax.sweep.summary import Summary
from tests.sweep.files import write_sweep

AWKWARD = "=SUM(A1) | <b>*$x_{$*</b>"
ROWS = [{"name": AWKWARD, "paper": [9, 30]}, {"name": "b", "values": {"train.steps": 9}}]


@pytest.fixture
def dataset(tmp_path):
    return write_toy_dataset(tmp_path / "data", 4, 2)


def plan(tmp_path, dataset, folds, seeds=1, **more):
    sweep = load_sweep(str(write_sweep(tmp_path, ROWS, **more)), "small")
    return Plan(sweep, Sources(dataset, folds=folds), epath.Path(tmp_path), seeds)


def finish(run, cider):
    """`cider` gives the score of each video, by its id."""
    names = [name for file in run.split.scored for name in file.ids]

    def rows(score):
        return {n: {"cider": [score(n)], "precision": [50.0], "recall": [50.0]} for n in names}

    by_video = dict.fromkeys(run.modes, rows(cider)) | {runs.BLIND: rows(lambda _: 1.0)}
    content = {"scores": {mode: {"f1": 50.0} for mode in by_video}, "by_video": by_video}
    groups = {name: group for name, group in run.split.folds.groups.items() if name in names}
    runs._keep(run, files.digest(run.stamps), content | {"held_out": 2, "groups": groups})


def test_the_tables_and_plots(tmp_path, dataset):
    made = plan(tmp_path, dataset, folds=2, seeds=2)
    ids = ["train_0", "train_1", "train_2", "train_3", "val_0", "val_1"]
    first, gains = np.array([10.0, 40, 20, 70, 30, 10]), np.array([2.0, 3, 2, 4, 3, 4])
    for number, run in enumerate(made.runs[:5]):  # the second seed has one fold of one row
        finish(run, dict(zip(ids, first + gains * (number in (2, 3)), strict=True)).get)
    files.write_text(made.runs[5].folder / runs.FAILURE, "out of memory\n")
    Report(made).write(epath.Path(out := tmp_path / "out"), outputs.Guard("sweep"))

    assert str(tmp_path) not in "".join(p.read_text() for p in out.glob("*.[cmt]*"))
    lines = (out / "table.md").read_text().splitlines()
    escaped = r"=SUM(A1) \| \<b\>\*\$x\_{\$\*\</b\>"
    assert f"| {escaped} | 1 of 2 | 30.0 ± 23.9 | 50.0 ± 0.0 | 9.0 / 30.0 |" in lines
    assert "| Blind baseline |  | 1.0 | 50.0 |  |" in lines
    assert r"| b | +3.0 ± 0.9\* | +0.0 ± 0.0 |" in lines  # far inside each row's own interval
    assert lines[-3].endswith("seed 1, fold 2: failed: out of memory")
    assert lines[-1] == "- b, seed 1, fold 2: not started"

    latex = (out / "table.tex").read_text()
    assert r"b & +3.0 $\pm$ 0.9{*} & +0.0 $\pm$ 0.0 \\" in latex
    assert r"\textless{}b\textgreater{}{*}\$x\_\{\$" in latex
    assert not re.search(r"(?<!\\)[%_#]", latex.partition("\n")[2])

    with open(out / "table.csv") as file:
        a, b = csv.DictReader(file)
    assert (a["row"], a["cider_difference"], a["soda_c_mean"]) == (f"'{AWKWARD}", "", "")
    interval = float(b["cider_difference_low"]), float(b["cider_difference_high"])
    paired = stats.ttest_rel(first + gains, first).confidence_interval()
    assert interval == pytest.approx(paired, abs=1e-4)

    assert Image.open(out / "plot.png").format == "PNG"
    assert (out / "plot.pdf").read_bytes().startswith(b"%PDF")
    assert AWKWARD in ElementTree.parse(out / "plot.svg").getroot().itertext()


def test_folds_by_group_count_equally(tmp_path, dataset):
    for path in map(Path, (*dataset.train, *dataset.validation)):
        videos = json.loads(path.read_text())
        path.write_text(json.dumps({n: own | {"group": path.stem} for n, own in videos.items()}))
    made = plan(tmp_path, dataset, folds="group")
    for run in made.runs:
        finish(run, lambda name: 10.0 if name.startswith("train") else 40.0)
    low, high = stats.ttest_1samp([10, 40], 0).confidence_interval()
    assert Summary(made).score(made.sweep.rows[0], "cider") == pytest.approx((25, (high - low) / 2))


def test_a_sweep_with_a_measure_says_that_it_was_tuned_on_its_videos(tmp_path, dataset):
    made = plan(tmp_path, dataset, folds=None, seeds=3, measure="system")
    for run, cider in zip(made.runs[::2], (10.0, 12.0, 17.0), strict=True):
        scores = {mode: {"cider": cider} for mode in run.modes}
        runs._keep(run, files.digest(run.stamps), {"scores": scores})
    table = Report(made).markdown()
    assert "| 3 of 3 | 13.0 ± 9.0 |" in table and "95% interval over seeds." in table
    assert "were chosen on the scored videos" in table


def test_a_name_cannot_split_into_a_formula_where_semicolons_separate():
    assert markup.csv_text([["a;=1", 0.5], ["b", 1]]) == '"a;=1",0.5\r\nb,1\r\n'
