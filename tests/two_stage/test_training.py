"""Stages, examples, rewards and refusals. Nothing here takes a step."""

import dataclasses
import json

import flax.linen as nn
import jax
import numpy as np
import pytest
from etils import epath

from aiem_jax import Captioner
from aiem_jax.cli.main import main
from aiem_jax.config import load_settings
from aiem_jax.data.prepare import Dataset, gather
from aiem_jax.data.splits import Inputs
from aiem_jax.errors import AiemError
from aiem_jax.events import tiou
from aiem_jax.metrics import scorer
from aiem_jax.metrics.ngrams import Cider
from aiem_jax.platform import files
from aiem_jax.sweep.file import load_sweep
from aiem_jax.sweep.plan import Plan, Sources
from aiem_jax.train import workdir
from aiem_jax.two_stage.networks import stack
from aiem_jax.two_stage.offline import OfflineModel
from aiem_jax.two_stage.pipeline import Pipeline
from aiem_jax.two_stage.ranking import Candidates
from aiem_jax.two_stage.segments import padded
from aiem_jax.two_stage.training import corpus, stages
from aiem_jax.two_stage.training.examples import Examples
from aiem_jax.two_stage.training.reinforce import Reward, SelfCritical
from tests.tiny_data import train_command, write_dataset
from tests.two_stage.tiny import tiny_settings

CAPTIONER = ["cross_entropy", "reinforce", "augmented"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_dataset(tmp_path_factory.mktemp("data"), val=10, videos=False)
    (folder / "detector").mkdir()
    for path in list((folder / "features").iterdir()):
        np.savez(folder / "detector" / path.stem, a=np.ones((5, 2)), b=np.ones((5, 1)))
        np.save(folder / "features" / f"{path.stem}_sound", np.ones((9, 4)))
    return folder


def dataset(data):
    inputs = Inputs(None, [str(data / "features"), str(data / "detector")])
    return Dataset(inputs, [str(data / "train.json")], [str(data / "val.json")])


def prepare(data, values=()):
    settings, given = tiny_settings(values), dataset(data)
    return corpus.prepare(settings, given, gather(settings, given, epath.Path(data / "run")))


@pytest.fixture(scope="module")
def prepared(data):
    return prepare(data)


@pytest.mark.parametrize(("names", "width"), [("", 0), ("detector", 3), ("sound, detector", 7)])
def test_streams_are_named_by_their_folder_or_ending(data, names, width):
    sets = prepare(data, {"two_stage.object_streams": names}).segments("train_0").sets
    assert (sets["basic"].shape[1], sets["object"].shape[1]) == (15 - width, width)


@pytest.mark.parametrize("names", ["rcnn", "features,detector"])
def test_wrong_object_streams_are_refused(data, names):
    with pytest.raises(AiemError, match="choose from detector, features, sound"):
        prepare(data, {"two_stage.object_streams": names})


def test_the_enlarged_split_trains_on_four_fifths_of_validation(data):
    enlarged = prepare(data, {"two_stage.split": "enlarged"})
    trained, held_out = (
        {video.id for video in enlarged.videos},
        corpus.names_in(enlarged.references),
    )
    assert len(trained) == 8 + 8 and len(held_out) == 2 and not trained & set(held_out)


@pytest.mark.parametrize(
    ("values", "retrained"),
    [
        ({"two_stage.rerank.keep": 9, "two_stage.proposals.k": 3, "train.log_every": 7}, []),
        ({"two_stage.reinforce.cider": 2.0}, CAPTIONER[1:]),
        ({"two_stage.ranking.nms": 0.5}, ["ranking", "pointer", "augmented"]),
        ({"two_stage.context.width": 8}, ["context", *CAPTIONER]),
        ({"two_stage.captioners": "basic"}, CAPTIONER),
        ({"train.validate_every": 5, "decoder.max_tokens": 9}, CAPTIONER),
        ({"vision.name": "moved", "mesh.fsdp": 2}, []),
        ({"seed": 1}, ["concepts", "context", "ranking", "pointer", *CAPTIONER]),
        (
            {"data.feature_rows": "second"},
            ["concepts", "context", "ranking", "pointer", *CAPTIONER],
        ),
    ],
)
def test_a_key_renames_just_the_stages_that_it_reaches(prepared, values, retrained):
    def plan(values):
        assets = dataclasses.replace(prepared.assets, settings=tiny_settings(values))
        return stages.plan(assets, {"vision.name": "its content"}, epath.Path("run"))

    usual = {stage.folder for stage in plan({})}
    assert [stage.kind for stage in plan(values) if stage.folder not in usual] == retrained


def test_the_four_tables_share_stages_and_skip_those_they_do_not_need(data, prepared):
    def needed(number, networks):
        sweep = load_sweep(f"contexts_table{number}", "two_stage_small")
        found = set()
        for run in Plan(sweep, Sources(dataset(data)), epath.Path(data)).runs:
            assets = dataclasses.replace(prepared.assets, settings=run.settings)
            planned = stages.plan(assets, {}, run.folder)
            wanted = networks or [stage.network for stage in planned if stage.switches]
            found |= {stage.folder.name for stage in stages.leading_to(planned, wanted)}
        return found

    def kinds(names):
        return sorted(name.partition("-")[0] for name in names)

    first, second, third, fourth = (
        needed(1, []),
        needed(2, ["pointer"]),
        needed(3, []),
        needed(4, []),
    )
    assert kinds(first) == ["context"] + ["cross_entropy"] * 8
    assert kinds(second) == ["pointer", "ranking"]
    assert kinds(third - first - second) == ["augmented", "reinforce"]
    assert kinds(third & fourth) == ["context", "cross_entropy"]


@pytest.mark.parametrize(
    ("sweep", "preset"), [("contexts_table1", "small"), ("table1", "two_stage_small")]
)
def test_a_sweep_refuses_the_other_system(data, sweep, preset):
    with pytest.raises(AiemError, match=r"does not apply to system=online|is for AIEM"):
        Plan(load_sweep(sweep, preset), Sources(dataset(data)), epath.Path(data))


def test_predicted_proposals_above_the_threshold_take_their_best_matchs_caption(prepared, tmp_path):
    video = prepared.videos[0]
    start, end = video.spans[1]
    spans = np.array([[start, start + (end - start) * share] for share in (0.25, 0.35, 0.8)])
    found = Candidates(np.r_[spans, video.spans[2:]], np.full(4, 0.5), np.zeros((4, 1)))
    files.save_array(prepared.stored(epath.Path(tmp_path), video.id), found.pack())

    def overlaps(outputs):
        examples, seen = Examples(prepared, outputs), set()
        for seed in range(40):
            view, number = examples.rewarded(
                ("basic", "location"),
                {video.sentences[1]: 7},
                video,
                1,
                np.random.default_rng(seed),
            )
            span = (view.place[:2] + 2) / 4 * prepared.segments(video.id).duration
            seen.add((round(tiou(span, video.spans[1]).item(), 2), number))
        return seen

    assert overlaps({}) == {(1.0, 7)}
    assert overlaps({"ranking": epath.Path(tmp_path)}) == {(1.0, 7), (0.35, 7), (0.8, 7)}


def test_the_cider_reward_weighs_words_by_the_training_corpus(prepared):
    sentences = [sentence for video in prepared.videos for sentence in video.sentences]
    assets, red = prepared.assets, "a red light is shining"
    reward = Reward(assets.settings.two_stage.reinforce, assets.vocabulary, sentences, None)
    offered = [red, "a light is", "red light"]
    tokens = np.stack([padded(np.array(assets.vocabulary.encode(s)), 9, -1) for s in offered])
    whole, common, rare = reward(tokens[None], np.array([reward.numbers[red]]))[0]
    assert whole == pytest.approx(10) and common == 0  # every training sentence has those words
    assert 0 < rare == pytest.approx(Cider(sentences).score("red light", red))


def test_meteor_does_not_reward_a_sentence_for_rambling(prepared):
    class Recall:  # as METEOR nearly is
        def expect(self, sentences):
            pass

        def sentence_scores(self, pairs):
            return [np.isin(wanted.split(), said.split()).mean() for said, wanted in pairs]

    assets, red = prepared.assets, "a red light is shining"
    weights = dataclasses.replace(assets.settings.two_stage.reinforce, meteor=1, cider=0)
    reward = Reward(weights, assets.vocabulary, [red, "a blue light is shining"], Recall())
    offered = [red, "a blue light is shining", "a blue light is shining " * 2 + red]
    tokens = np.stack([padded(np.array(assets.vocabulary.encode(s)), 30, -1) for s in offered])
    assert reward(tokens[None], np.array([0]))[0] == pytest.approx([1, 0.8, np.exp(-100 / 72)])


def test_without_java_a_meteor_reward_is_refused_at_the_start(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(scorer, "has_java", lambda: False)
    assert main(train_command(data, tmp_path / "run", {}, "two_stage", "features")) == 1
    assert "METEOR reward needs Java" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("basic+locale", "must be words from"),
        ("basic,", "must be words from"),
        ("local", "needs basic"),
        ("basic+uni+bi", "both uni and bi"),
        ("basic+sentence", "needs uni or bi"),
        ("basic+local, local+basic", "twice"),
    ],
)
def test_wrong_switches_are_named(text, cause):
    with pytest.raises(AiemError, match=cause):
        tiny_settings({"two_stage.captioners": text})


def test_it_says_that_it_is_offline(prepared):
    captioner = Captioner(OfflineModel(Pipeline(prepared.assets, {}), encoder=object()))
    with pytest.raises(AiemError, match="offline, and cannot stream"):
        captioner.stream("talk.mp4")
    with pytest.raises(AiemError, match="is live, and this model is offline"):
        captioner.caption(iter([(0.0, np.zeros((8, 8, 3), np.uint8))]))


def test_an_unfinished_run_is_neither_exported_nor_taken_over(prepared, tmp_path, capsys):
    run = epath.Path(tmp_path / "run")
    workdir.record_run(run, prepared.assets.settings, {})
    prepared.assets.stored().save(run / workdir.ASSETS)
    assert main(["export", str(run), "--out", str(tmp_path / "out")]) == 1
    assert "before its stage concepts is finished" in capsys.readouterr().err
    with pytest.raises(AiemError, match=r"differs in system \(was 'two_stage', now 'online'\)"):
        workdir.resumed_settings(run, prepared.assets.settings, load_settings("youcook2"))


def test_a_later_format_is_refused_by_name(prepared, tmp_path):
    prepared.assets.stored().save(epath.Path(tmp_path))
    manifest = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(AiemError, match="has format version 99"):
        Captioner.load(tmp_path)


def test_self_critical_steps_raise_the_reward(prepared):
    assets, red = prepared.assets, "a red light is shining"
    sentences = [sentence for video in prepared.videos for sentence in video.sentences]
    reward = Reward(assets.settings.two_stage.reinforce, assets.vocabulary, sentences, None)
    view = assets.viewer(("basic",)).view(prepared.segments("train_0"), np.array([[0, 2.0]]), 0)
    batch = stack([(view, np.int32(reward.numbers[red]))] * 16)
    objective = SelfCritical(assets.captioner(("basic",)), batch, reward, 1)
    shapes = nn.unbox(jax.eval_shape(objective.initial_params, jax.random.key(0)))
    params = jax.tree.map(lambda array: np.zeros(array.shape, np.float32), shapes)
    right, wrong = assets.vocabulary.encode("red blue")
    params["bias"][[right, wrong]] = 19, 20  # it says one word, and mostly the wrong one
    gradient, rewards = jax.jit(jax.value_and_grad(objective.loss, has_aux=True)), []
    for step in range(8):
        (loss, count), slopes = gradient(params, None, batch, jax.random.key(step))
        params["bias"] -= 3 * np.asarray(slopes["bias"] / count)
        rewards.append(-loss / count)
    assert params["bias"][right] > params["bias"][wrong] + 1 and rewards[-1] > rewards[0] > 0
