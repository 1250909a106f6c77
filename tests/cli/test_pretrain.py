import json
import shutil

import numpy as np
import pytest

from aiem_jax import Captioner
from aiem_jax.backbones.pretrained import load_text
from aiem_jax.cli.main import main
from aiem_jax.online.system import composition_of
from aiem_jax.systems.registry import load_export
from tests.tiny_data import flags, paper_config, stream_config, train_command, write_dataset
from tests.tiny_images import write_folder, write_shards


def pretrain(preset, images, workdir, values):
    words = ["train", "--config", preset, "--images", str(images), "--workdir", str(workdir)]
    return main([*words, *flags(values)])


def weights(run):
    return load_export(run / "model")[1]


@pytest.mark.parametrize(
    "words, message",
    [
        ("--config aiem_small --images photos", "--images is for pretraining"),
        (
            "--config caption_pretrain --images photos --val a.json",
            "takes no --train, --val or --task",
        ),
        ("--config caption_pretrain --videos clips --train a.json", "reads --images"),
        ("--config aiem_small --videos clips", "--train FILE or --task NAME is required"),
        ("--config simulated_pretrain --images photos --config.time.segments=8", "at least twice"),
    ],
)
def test_inputs_that_do_not_fit_the_stage(tmp_path, capsys, words, message):
    assert main(["train", "--workdir", str(tmp_path), *words.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_papers_three_stages_chain(tmp_path, towers):
    shards, data = write_shards(tmp_path / "shards"), write_dataset(tmp_path / "data")
    first, second, third = (tmp_path / name for name in ("captions", "simulated", "videos"))
    tiny = paper_config(towers) | {"mesh.fsdp": 2, "mesh.tensor": 2}
    assert pretrain("caption_pretrain", shards, first, tiny) == 0
    frames = {"vision.grid": 1, "time.frames_per_segment": 1, "time.segments": 16}
    assert (
        pretrain("simulated_pretrain", shards, second, tiny | frames | {"start.model": first}) == 0
    )
    assert "new: only the decoder is taken" in (second / "started_from.txt").read_text()

    # With no learning, the last stage exports just what it started from.
    still = tiny | {"start.model": second / "model", "train.learning_rate": 0}
    assert main(train_command(data, third, still, "youcook2", val=False)) == 0
    before, after = weights(second), weights(third)
    np.testing.assert_equal(after["reducer"], before["reducer"])
    for name in ("stack", "embedding"):
        np.testing.assert_equal(after["decoder"]["text"][name], before["decoder"]["text"][name])
    report = (third / "started_from.txt").read_text()
    assert "new: another number of segments" in report and "new: not in the earlier model" in report


@pytest.mark.slow
def test_small_learns_from_a_pool_and_then_captions_a_real_video(tmp_path, towers, capsys):
    photos, data = write_folder(tmp_path / "photos", 24, {5}), write_dataset(tmp_path / "data")
    first, second = tmp_path / "simulated", tmp_path / "videos"
    tiny = stream_config(towers) | {"time.segments": 8, "model.input_dropout": 0}
    long = {"train.steps": 400, "train.learning_rate": 5e-3, "train.log_every": 50}
    long |= {"train.checkpoint_every": 400, "pretrain.stage": "simulated"}
    assert pretrain("aiem_small", photos, first, tiny | long) == 0
    assert "unusable samples since step 0" in capsys.readouterr().err

    # It has seen no video, and yet names the colours of one.
    captioner, right, total = Captioner.load(first / "model"), 0, 0
    for name, truth in json.loads((data / "val.json").read_text()).items():
        said = {event.sentence for event in captioner.caption(data / f"videos/{name}.mp4")}
        right += len(said.intersection(truth["sentences"]))
        total += len(said.union(truth["sentences"]))
    assert right / total > 0.75

    tiny |= {"start.model": first}
    assert main(train_command(data, second, tiny, val=False)) == 0
    tokenizers = [(run / "model/tokenizer.json").read_text() for run in (first, second)]
    assert tokenizers[0] == tokenizers[1]
    shutil.rmtree(first)  # a run that has started no longer needs the one before
    assert main(train_command(data, second, tiny | {"train.steps": 6}, val=False)) == 0


@pytest.mark.slow
def test_aiem_base_retrieves_with_no_fitted_map_and_starts_from_the_text_tower(tmp_path, towers):
    values = dict.fromkeys(["vision.name", "retrieval.embedder", "decoder.name"], towers["siglip"])
    values |= {"vision.frame_size": 8, "time.segments": 4, "decoder.layers": 1}
    values |= {"model.width": 32, "model.reducer_layers": 1, "model.segment_layers": 1}
    values |= {"train.steps": 1, "train.batch_size": 8, "train.learning_rate": 0}
    data = write_dataset(tmp_path / "data")
    assert main(train_command(data, tmp_path / "run", values, "aiem_base", val=False)) == 0
    stored, params, _ = load_export(tmp_path / "run/model")
    assets = composition_of(stored)
    assert assets.table is not None and assets.maps is None
    tower = load_text(towers["siglip"])[1]["text"]["stack"]["block_0"]
    np.testing.assert_equal(params["decoder"]["text"]["stack"]["block_0"], tower)
