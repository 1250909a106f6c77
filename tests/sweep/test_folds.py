import json
import shutil
from pathlib import Path

import pytest
from etils import epath

from aiem_jax import write_toy_dataset
from aiem_jax.errors import AiemError
from aiem_jax.sweep import scoring
from aiem_jax.sweep.file import load_sweep
from aiem_jax.sweep.folds import Folds, Split
from aiem_jax.sweep.plan import Plan, Sources
from tests.sweep.files import write_sweep


@pytest.fixture
def dataset(tmp_path):
    return write_toy_dataset(tmp_path / "data", 9, 3)


def edit(path, change):
    Path(path).write_text(json.dumps(change(json.loads(Path(path).read_text()))))


def add_groups(dataset):
    """A video's group is the last digit of its id, so three groups span both files."""
    for path in (*dataset.train, *dataset.validation):
        edit(path, lambda videos: {n: own | {"group": f"g{n[-1]}"} for n, own in videos.items()})


def ids(annotations):
    return {name for file in annotations for name in file.ids}


def sides(dataset, kind):
    folds = Folds(dataset, kind)
    return [(ids(Split(folds, n, dataset).training()), ids(folds.scored(n))) for n in folds.names]


def plan(tmp_path, dataset, rows, folds=None):
    sweep = load_sweep(str(write_sweep(tmp_path, rows)), "small")
    return Plan(sweep, Sources(dataset, folds=folds), epath.Path(tmp_path / "work"))


def test_each_video_is_scored_once_by_a_run_that_trains_on_all_others(dataset):
    folds, every = sides(dataset, 5), ids(file for side in dataset.annotations() for file in side)
    assert sorted(name for _, scored in folds for name in scored) == sorted(every)
    assert sorted(len(scored) for _, scored in folds) == [2, 2, 2, 3, 3]
    assert all(training == every - scored for training, scored in folds)
    edit(dataset.train[0], lambda videos: dict(reversed(videos.items())))
    assert sides(dataset, 5) == folds


@pytest.mark.parametrize("kind, count", [("group", 9), (4, 4), (None, 1)])
def test_no_group_is_on_both_sides(dataset, kind, count):
    add_groups(dataset)
    folds = sides(dataset, kind)
    assert len(folds) == count
    for training, scored in folds:
        trained, unseen = ({name[-1] for name in side} for side in (training, scored))
        assert trained == set("012345678") - unseen


@pytest.mark.parametrize("kind, message", [("group", "needs a group for each"), (13, "has 12")])
def test_folds_that_cannot_be_made(dataset, kind, message):
    with pytest.raises(AiemError, match=message):
        sides(dataset, kind)


def test_a_copy_of_a_scored_video_is_not_trained_on(tmp_path, dataset):
    features = Path(dataset.inputs.features[0])
    shutil.copy(features / "val_0.npy", features / "train_0.npy")
    original = json.loads(Path(dataset.validation[0]).read_text())["val_0"]
    edit(dataset.train[0], lambda videos: videos | {"train_0": original})
    [run] = plan(tmp_path, dataset, [{"name": "a"}]).runs
    training = scoring.training_files(run.split, run.settings)
    assert ids(training) == {f"train_{number}" for number in range(1, 9)}


def test_rows_change_the_data_and_are_scored_on_the_same_videos(tmp_path, dataset):
    shutil.copy(dataset.validation[0], few := tmp_path / "few.json")
    rows = [{"name": "all"}, {"name": "half", "train_share": 0.5}]
    rows += [{"name": "quarter", "train_share": 0.25}, {"name": "few", "train": str(few)}]
    rows += [{"name": "other features", "inputs": {"features": "other"}}]
    runs = plan(tmp_path, dataset, rows, folds=3).runs
    assert len({run.folder for run in runs}) == 15
    splits = [run.split for run in runs[::3]]
    [scored] = {frozenset(ids(split.scored)) for split in splits}
    every, half, quarter, few, other = (ids(split.training()) for split in splits)
    assert quarter < half < every == other and (len(quarter), len(half)) == (2, 4)
    assert few == {"val_0", "val_1", "val_2"} - scored
    assert splits[-1].dataset.inputs.features == ["other"]
