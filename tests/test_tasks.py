import json

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax import AiemError, Event, tasks
from aiem_jax.cli.main import main
from aiem_jax.config import load_settings
from aiem_jax.data.prepare import gather
from aiem_jax.data.splits import Inputs
from aiem_jax.data.tasks.seqio_vocabulary import SeqioVocabulary
from aiem_jax.data.tasks.task_records import whole_passes
from aiem_jax.data.tasks.tensorflow_setup import seqio, tf, tfds
from aiem_jax.metrics import scorer
from aiem_jax.online.time_tokens.examples import Examples, Timeline
from aiem_jax.tasks import for_training
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train import spare_memory
from tests.tiny_data import NO_RETRIEVAL, STREAM, flags, paper_config, write_dataset

VALUES = {**STREAM, **NO_RETRIEVAL}
SETTINGS = load_settings("aiem_small").override(VALUES)
LETTERS = SeqioVocabulary(lambda: Vocabulary.learn([], 256, 33))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(scorer, "has_java", lambda: False)


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", train=6, val=2, videos=False)


def register(data, name="mine", settings=SETTINGS, **options):
    paths = {"train": data / "train.json", "val": data / "val.json", "features": data / "features"}
    return tasks.register(name, settings, **paths, **options)


def ids(dataset):
    return [example["id"].decode() for example in dataset.as_numpy_iterator()]


def evaluate(task, split, predict, converter=tasks.PassThrough):
    def predict_fn(dataset):
        made = [(index, predict(example)) for index, example in dataset.as_numpy_iterator()]
        return [(index, np.pad(ids, (0, 256 - len(ids)))) for index, ids in made]

    evaluator = seqio.Evaluator(task.name, converter(pack=False), split)
    return evaluator.evaluate(compute_metrics=True, predict_fn=predict_fn)[0].result()[task.name]


def test_a_task_has_splits_shards_and_a_seeded_order_that_changes_each_epoch(data):
    (data / "features/train_5.npy").unlink()
    register(data, settings="small")
    task = seqio.get_mixture_or_task("mine")
    assert sorted(ids(task.get_dataset(None, "validation"))) == ["val_0", "val_1"]
    shards = [ids(task.get_dataset(None, shard_info=seqio.ShardInfo(n, 3))) for n in range(3)]
    assert sorted(sum(shards, [])) == [f"train_{n}" for n in range(5)]  # noqa: RUF017
    assert sorted(map(len, shards)) == [1, 2, 2]
    first, again = (ids(task.get_dataset(None, seed=1, num_epochs=3)) for _ in range(2))
    assert first == again and len({tuple(first[n : n + 5]) for n in (0, 5, 10)}) > 1
    with pytest.raises(AiemError, match="no split test, only train, validation"):
        task.get_dataset(None, "test")


def test_a_tasks_rows_end_in_its_speech_and_a_mixture_finds_each_tasks_own(data, towers):
    settings = load_settings("small").override({"speech.embedder": towers["bert"]})
    settings = settings.override({"data.store": str(data / "store")})
    for name, colour in (("one", "red"), ("two", "blue")):
        (data / name).mkdir()
        (data / name / "train_0.srt").write_text(f"1\n00:00:01,000 --> 00:00:03,000\n{colour}\n")
        task = register(data, name, settings, speech=data / name)
    examples = task.get_dataset(None, "train", shuffle=False).as_numpy_iterator()
    hears = {example["id"].decode(): example["pooled"][:, 8:].any() for example in examples}
    assert [name for name in hears if hears[name]] == ["train_0"]

    tasks.register_mixture("talks", ["one", "two"])
    inputs = for_training("talks", settings)[1].inputs
    found = inputs.read_transcripts(["one:train_0", "two:train_0", "two:train_1"])
    said = {name: own.cues[0].sentence for name, own in found.items()}
    assert said == {"one:train_0": "red", "two:train_0": "blue"}


def test_targets_come_back_as_events_and_score_under_the_evaluator(data):
    task = register(data)
    example = next(task.get_dataset(None, "validation", shuffle=False).as_numpy_iterator())
    text = task.output_features["targets"].vocabulary.decode([*example["targets"], 0, 0])
    events, annotated = task.postprocess_fn(text, example=example), example["spans"]
    assert [event.sentence.encode() for event in events] == list(example["sentences"])
    np.testing.assert_allclose([(event.start, event.end) for event in events], annotated, atol=0.5)
    assert example["pooled"].shape == (np.ceil(example["duration"] * 2) - 1, 8)
    assert text.count("<eos>") == example["segments"][-1] + 1 == np.ceil(example["duration"] / 2)

    perfect = evaluate(task, "validation", lambda example: example["targets"])
    assert perfect["f1"] > 80 and perfect["bleu4"] > 80
    noise = np.random.default_rng(0).integers(-1, 400, 200)
    assert evaluate(task, "validation", lambda _: noise, seqio.LMFeatureConverter)["bleu4"] < 1


@given(st.text("ab <>&;3eos", min_size=1).map(lambda text: " ".join(text.split())).filter(bool))
def test_a_sentence_cannot_spell_a_time_token_or_an_end(sentence):
    ids = LETTERS.load().ids
    for text in (sentence, f"<3> {sentence} <eos>"):
        target = [ids.first_time, ids.size - 1, *LETTERS.load().encode(text), ids.eos, ids.eos]
        assert LETTERS.encode(LETTERS.decode(target)) == target


def write_benchmarks(manual):
    def video(*sentences):
        spans = [[10 * n, 10 * n + 10] for n in range(len(sentences))]
        return {"duration": 40, "timestamps": spans, "sentences": sentences}

    def recipe(subset):
        steps = [
            {"segment": [0, 9], "sentence": "cut it"},
            {"segment": [30, 39], "sentence": "fry"},
        ]
        return {"duration": 40, "subset": subset, "annotations": steps}

    marks = [{"timestamp": 0, "tag": "intro"}, {"timestamp": 4000, "tag": "mixing"}]
    contents = {
        "activitynet/train.json": {"v_a": video("a man runs"), "v_b": video("he sits", "he eats")},
        "activitynet/val_1.json": {"v_c": video("a dog digs a hole", "it sleeps")},
        "activitynet/val_2.json": {"v_c": video("a dog is in a yard")},
        "youcook2/youcookii_annotations_trainval.json": {
            "database": {"y1": recipe("training"), "y2": recipe("validation")}
        },
        "vitt/ViTT-annotations.json": [{"id": f"t{n}", "annotations": marks} for n in (1, 2, 2, 3)],
    }
    for name, content in contents.items():
        (manual / name).parent.mkdir(parents=True, exist_ok=True)
        (manual / name).write_text(json.dumps(content))
    for number, split in enumerate(["train", "dev", "test"], 1):
        (manual / f"vitt/{split}_id.txt").write_text(f"t{number}\n")


def test_tfds_loads_the_benchmarks_from_a_manual_folder(tmp_path):
    write_benchmarks(tmp_path / "manual")
    expected = {
        "youcook2": {"train": ["y1"], "validation": ["y2"]},
        "vitt": {"train": ["t1"], "validation": ["t2", "t2"], "test": ["t3"]},
        "activitynet": {"train": ["v_a", "v_b"], "validation": ["v_c", "v_c"]},
    }
    config = tfds.download.DownloadConfig(manual_dir=tmp_path / "manual", try_download_gcs=False)
    for name, splits in expected.items():
        loaded = tfds.load(name, download_and_prepare_kwargs={"download_config": config})
        assert {split: ids(dataset) for split, dataset in loaded.items()} == splits
    (tmp_path / "manual/activitynet/val_2.json").write_text("{}")
    with pytest.raises(AiemError, match=r"val_2\.json has changed since TFDS prepared it"):
        tasks.builders.Activitynet().download_and_prepare()
    with pytest.raises(AiemError, match="has changed"):
        tfds.load("activitynet")


def test_the_named_tasks_and_their_mixtures(tmp_path, towers, monkeypatch):
    paper = load_settings("youcook2").override(paper_config(towers))
    monkeypatch.setattr(tasks, "load_settings", lambda _: paper)  # CLIP itself needs a download
    tasks._register_benchmarks()
    with pytest.raises(AiemError, match=r"youcook2 is not prepared.*downloads/manual"):
        seqio.get_mixture_or_task("youcook2_online").get_dataset(None)
    write_benchmarks(manual := tmp_path / "tfds/downloads/manual")
    with pytest.raises(AiemError, match="vitt_online needs its videos"):
        seqio.get_mixture_or_task("vitt_online").get_dataset(None)
    with pytest.raises(AiemError, match=r"give --videos DIR, or put them in .*activitynet/videos"):
        for_training("activitynet_online", paper, None)

    for kind, segments in (("vid2seq", 1), ("online", 4)):
        task = seqio.get_mixture_or_task(f"activitynet_{kind}")
        example = next(task.get_dataset(None, shuffle=False).as_numpy_iterator())
        assert example["segments"][-1] + 1 == segments
        settings, _ = for_training(task.name, paper, Inputs("anywhere"))
        assert settings.time.online == (kind == "online")
    spoken = [Event(0, 10, "a dog digs a hole"), Event(10, 20, "it sleeps")]
    assert evaluate(task, "validation", lambda _: task.targets(spoken, 40))["f1"] == 100

    for name, videos in {"activitynet": "abc", "youcook2": ["y1", "y2"], "vitt": ["t1"]}.items():
        (manual / name / "features").mkdir()
        for video in videos:
            np.save(manual / name / f"features/{video}.npy", np.ones((40, 6)))
    paper = paper.override({"data.features_per_second": 1.0})
    tasks._register_benchmarks()
    mixed = seqio.get_mixture_or_task("all_online").get_dataset(None, seed=0).take(40)
    assert set(ids(mixed)) == {"v_a", "v_b", "y1", "t1"}
    settings, dataset = for_training("all_online", paper, None)
    assert settings.data.repeats == (1, 1, 1) and len(dataset.inputs.find(["v_a", "y2"]).files) == 2


def test_a_mixture_trains_at_its_rates_and_keeps_apart_videos_of_the_same_name(data, tmp_path):
    other = write_dataset(tmp_path / "other", train=2, val=1, videos=False)
    for path in (other / "features").iterdir():
        np.save(path, -np.load(path))
    register(data, "first"), register(other, "second")
    tasks.register_mixture("both", {"first": 1, "second": 2})
    gathered = gather(*for_training("both", SETTINGS, None), epath.Path(tmp_path / "run"))
    items = [gathered.item_at(position) for position in range(18)]
    assert sum("/other/" in item.entry.files[0] for item in items) == 12
    assert {item.id for item in items} >= {"first:train_0", "second:train_0", "train_5"}
    assert [sorted(videos) for videos in gathered.references] == [
        ["first:val_0", "val_1"],
        ["second:val_0"],
    ]


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=4))
def test_whole_passes_keep_the_rates(rates):
    ratios = np.array(whole_passes(np.array(rates))) / rates
    assert ratios.max() / ratios.min() < 1.021


def test_any_seqio_task_with_the_fields_trains_after_its_own_preprocessors(data):
    def source(split, shuffle_files, seed=None):
        record = {"id": "train_0", "duration": 9.0, "spans": [[1.0, 4.0]], "text": ["A Lamp"]}
        return tf.data.Dataset.from_tensors(record)

    lower = seqio.map_over_dataset(lambda r: {**r, "sentences": tf.strings.lower(r["text"])})
    for name, steps in {"foreign": [lower], "lacking": []}.items():
        seqio.TaskRegistry.remove(name)
        seqio.TaskRegistry.add(name, seqio.FunctionDataSource(source, ["train"]), {}, steps)
    inputs = Inputs(features=[str(data / "features")])
    [file], _ = for_training("foreign", SETTINGS, inputs)[1].annotations()
    assert file.sets[0]["train_0"].events == (Event(1, 4, "a lamp"),)
    with pytest.raises(AiemError, match="the examples of lacking lack sentences"):
        for_training("lacking", SETTINGS, inputs)
    with pytest.raises(AiemError, match=r"no task or mixture is called nope: .*youcook2_online"):
        for_training("nope", SETTINGS, inputs)


@seqio.map_over_dataset
def shout(record):
    return {**record, "sentences": tf.strings.upper(record["sentences"])}


def drop_one(dataset):
    return dataset.filter(lambda record: record["id"] != "train_1")


def derive(task, preprocessors):
    seqio.TaskRegistry.remove("derived")
    derived = task.replace(name="derived", preprocessors=preprocessors)
    seqio.TaskRegistry.add_provider("derived", derived)
    return derived


@pytest.mark.parametrize("name", ["derived", "both"])
def test_a_stream_has_the_order_and_the_targets_of_training(data, tmp_path, name):
    (data / "features/train_4.npy").unlink()
    values = {"time.format": "video", "data.speed_change": 1.0}
    task = register(data, settings=(settings := SETTINGS.override(values | {"seed": 5})))
    derived = derive(task, [drop_one, shout, *task.preprocessors])
    tasks.register_mixture("both", {"mine": 1, "derived": 1.6})
    gathered = gather(*for_training(name, settings), epath.Path(tmp_path / "run"))
    examples = Examples(settings, derived.output_features["targets"].vocabulary.load())
    stream = seqio.get_mixture_or_task(name).get_dataset(None, num_epochs=None).take(26)
    shouted = []
    for position, example in enumerate(stream.as_numpy_iterator()):
        item = gathered.item_at(position)
        assert item.id == example["id"].decode()
        video, length = Timeline(item.events, item.entry.duration), len(example["targets"])
        trained = examples.make(video, length, np.random.default_rng()).targets
        np.testing.assert_array_equal(trained.labels, example["targets"])
        np.testing.assert_array_equal(trained.segments, example["segments"])
        stored = gathered.tokens.array(item.entry, "pooled")
        np.testing.assert_array_equal(stored, example["pooled"])
        shouted += [item.id] * item.events[0].sentence.isupper()
    assert len(shouted) == {"derived": 26, "both": 16}[name]
    assert set(shouted) == {"train_0", "train_2", "train_3", "train_5"}


def test_a_filter_sees_the_durations_that_no_annotation_gives(data):
    (data / "train.csv").write_text(
        "video,start,end,sentence\n" + "".join(f"train_{n},0,2,a light\n" for n in range(6))
    )
    for n in range(6):
        np.save(data / f"features/train_{n}.npy", np.ones((20 + 10 * n, 8)))
    settings = SETTINGS.override({"data.features_per_second": 2.0})
    short = [lambda dataset: dataset.filter(lambda record: record["duration"] < 18)]
    paths = {"train": data / "train.csv", "features": data / "features"}
    task = tasks.register("short", settings, **paths, preprocessors=short)
    [file], _ = for_training("short", settings)[1].annotations()
    assert file.ids == sorted(ids(task.get_dataset(None))) == ["train_0", "train_1"]


@seqio.map_over_dataset(num_seeds=1)
def jitter(record, seed):
    shift = tf.random.stateless_uniform((), seed, dtype=tf.float64)
    return {**record, "spans": record["spans"] + shift}


def changing(**fields):
    return lambda dataset: dataset.map(lambda record: {**record, **fields})


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ([], [drop_one], "drop_one of derived comes after the targets"),
        ([jitter], [], "is random"),
        ([changing(targets=[1])], [], "makes its own targets"),
        ([changing(duration=np.float64(9))], [], "changes the id or the duration"),
        ([lambda dataset: dataset.take(0)], [], "has no examples"),
    ],
)
def test_what_training_cannot_follow_is_refused(data, before, after, cause):
    task = register(data)
    derive(task, [*before, *task.preprocessors, *after])
    with pytest.raises(AiemError, match=cause):
        for_training("derived", SETTINGS)


def test_a_random_preprocessor_draws_anew_in_each_epoch_of_a_stream(data):
    stream = register(data, preprocessors=[jitter]).get_dataset(None, seed=0, num_epochs=2)
    assert len({example["spans"][0, 0] for example in stream.as_numpy_iterator()}) == 12


def test_a_sampler_or_a_tokenizer_that_training_would_not_use_is_refused(data):
    register(data)
    seqio.MixtureRegistry.remove("sampled")
    seqio.MixtureRegistry.add("sampled", ["mine"], 1, sample_fn=lambda datasets, *_: datasets[0])
    with pytest.raises(AiemError, match="sampled has its own sample_fn"):
        for_training("sampled", SETTINGS)
    (data / "tokenizer.json").write_text(LETTERS.load().json)
    register(data, tokenizer=data / "tokenizer.json")
    with pytest.raises(AiemError, match="this run would use another"):
        for_training("mine", SETTINGS)


def test_a_task_brings_its_config_and_says_where_another_replaces_it(data, caplog):
    register(data)
    assert tasks.own_settings("mine") == SETTINGS
    with caplog.at_level("WARNING", "aiem_jax"):
        for_training("mine", SETTINGS.override({"time.bins": 9}))
    assert "replaces the task's in time.bins=9" in caplog.text


@pytest.mark.slow
def test_a_config_files_task_trains_and_resumes_just_as_its_files_do(
    data, tmp_path, capsys, monkeypatch
):
    paths = {"train": "train.json", "val": "val.json", "features": "features"}
    paths = {key: str(data / name) for key, name in paths.items()}
    (config := tmp_path / "mine.py").write_text(
        "from aiem_jax import tasks\nfrom aiem_jax.config import load_config\n"
        f"tasks.register('from_file', __file__, **{paths})\n"
        "def get_config():\n    return load_config('aiem_small')\n"
    )

    def losses(name, steps, *words):
        values = {**VALUES, "train.steps": steps, "train.warmup_steps": 0}
        command = ["train", f"--config={config}", f"--workdir={tmp_path / name}", *flags(values)]
        assert main([*command, *words]) == 0
        lines = (tmp_path / name / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line)["loss"] for line in lines]

    files = [f"--{key}={path}" for key, path in paths.items()]
    assert losses("task", 2, "--task=from_file") == losses("files", 2, *files)
    monkeypatch.setattr(spare_memory, "memory_limit", lambda: 1 << 30)
    on_devices = losses("task", 4, "--task=from_file")
    monkeypatch.setattr(spare_memory, "memory_limit", lambda: 1 << 16)  # less than the step needs
    assert losses("files", 4, *files) == on_devices
    logged = capsys.readouterr().err
    assert logged.count("Resuming from step 2") == 2
    assert logged.count("Keeping the tokens on the devices") == 1
