"""Two real processes on loopback."""

import json
import re
import shutil
import signal

import pytest

from aiem_jax.cli.main import main
from aiem_jax.train import logs
from tests.tiny_data import stream_config, train_command, write_dataset
from tests.train.processes import aiem_twice, checkpoints, logged, run, run_two

pytestmark = pytest.mark.slow
NOISE = re.compile(r"Gloo|absl|Traceback|WARNING|^[EFIW]\d{4} ", re.MULTILINE)


def toy_twice(folder, fault):
    return run_two(lambda *ids: [folder, *ids, fault], module="tests.train.toy_job")


def assert_clean(results, status=0):
    for result in results:
        assert result.returncode == status, result.stderr
        assert not NOISE.search(result.stderr), result.stderr


@pytest.fixture(scope="module")
def trained(tmp_path_factory, towers):
    data = write_dataset(tmp_path_factory.mktemp("data"))
    config = stream_config(towers)
    mesh = {"mesh.fsdp": 2, "mesh.tensor": 2, "mesh.shard_phrases_above": 0}
    words = train_command(data, data / "run", config | mesh | {"data.on_devices": "always"})
    return data, config, aiem_twice(words)


def test_two_processes_prepare_train_validate_and_export(trained):
    data, _, results = trained
    assert_clean(results)
    assert [result.stdout for result in results] == ["", ""]
    assert "data=1 fsdp=2 tensor=2" in results[0].stderr
    assert "Training" not in results[1].stderr
    assert logged(data / "run") == [1, 2, 3, 4]
    assert logged(data / "run", name=logs.VALIDATION) == [2, 4]
    assert (data / "run/checkpoints/4/ocdbt.process_1").is_dir()
    assert (data / "run/model/model.json").is_file()


def test_two_processes_evaluate_as_one_does(trained, tmp_path):
    data = trained[0]
    words = ["evaluate", data / "run/model", "--videos", data / "videos", "--json"]
    words += ["--references", data / "val.json", "--predictions"]
    first, second = aiem_twice([*words, tmp_path / "two.json"])
    alone = run([*words, tmp_path / "one.json"])
    assert_clean([first, second, alone])
    assert second.stdout == ""
    assert json.loads(first.stdout) == json.loads(alone.stdout)
    assert (tmp_path / "two.json").read_text() == (tmp_path / "one.json").read_text()
    assert len(json.loads((tmp_path / "two.json").read_text())["results"]) == 3


def test_two_processes_caption_a_folder_into_one_file(trained, tmp_path):
    data = trained[0]
    words = ["caption", data / "run/model", data / "videos", "-o", tmp_path / "all.json"]
    assert_clean(aiem_twice([*words, "--config.decode.silence=0.9999"], devices=1))
    results = json.loads((tmp_path / "all.json").read_text())["results"]
    assert list(results) == sorted(path.stem for path in (data / "videos").iterdir())
    assert all(results.values())


def test_their_run_matches_one_device_and_resumes_there_and_on_another_mesh(trained, tmp_path):
    data, config, _ = trained
    expected = logged(data / "run", "loss")
    for devices, mesh in ((1, {}), (4, {"mesh.data": 2, "mesh.fsdp": 2})):
        folder = shutil.copytree(data / "run", tmp_path / str(devices))
        shutil.rmtree(folder / "checkpoints/4")
        result = run(train_command(data, folder, config | mesh), devices=devices)
        assert_clean([result])
        assert "Resuming from step 2" in result.stderr
        assert logged(folder, "loss") == pytest.approx(expected, rel=1e-5)


def test_their_checkpoint_exports_in_one_process(trained, tmp_path):
    out = tmp_path / "model"
    assert main(["export", str(trained[0] / "run"), "--out", str(out), "--step", "2"]) == 0
    assert (out / "model.json").is_file()


def test_sigterm_to_one_saves_both_at_one_step(tmp_path):
    results = toy_twice(tmp_path, "term-step-1")
    assert_clean(results, 143)
    step = checkpoints(tmp_path).steps()[-1]
    assert 4 <= step < 12
    assert all(f"stopped at step {step}," in result.stderr for result in results)
    assert_clean(toy_twice(tmp_path, "none"))
    assert logged(tmp_path) == list(range(1, 13))


def test_sigterm_to_one_ends_the_others_validation(tmp_path):
    results = toy_twice(tmp_path, "term-video-1")
    assert_clean(results, 143)
    assert all("stopped at step 6," in result.stderr for result in results)
    assert results[0].stderr.count("video ") < 51
    assert checkpoints(tmp_path).steps()[-1] == 6


@pytest.mark.parametrize("process", [0, 1])
def test_an_error_in_one_ends_both_with_its_message(tmp_path, process):
    results = toy_twice(tmp_path, f"fail-step-{process}")
    assert_clean(results, 1)
    for result in results:
        assert result.stderr.endswith(f"aiem: error: process {process}: clip.mp4 is gone\n")


@pytest.mark.parametrize("fault", ["kill-step-1", "kill-step-0", "kill-video-1"])
def test_when_one_is_killed_the_other_exits_with_a_message(tmp_path, fault):
    results = toy_twice(tmp_path, fault)
    assert results.pop(int(fault[-1])).returncode == -signal.SIGKILL
    assert results[0].returncode != 0
    assert re.search("has probably died|another task died", results[0].stderr)


def test_folders_that_are_not_shared_are_refused(tmp_path):
    results = run_two(
        lambda address, n: [tmp_path / str(n), address, n, "none"], module="tests.train.toy_job"
    )
    assert_clean(results, 1)
    assert "process 1 does not see the first one's --workdir" in results[0].stderr
