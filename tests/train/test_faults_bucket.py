"""A whole run with its videos, annotations and work folder in a fake bucket on loopback."""

import json

import pytest
from etils import epath

from tests import fake_bucket
from tests.tiny_data import stream_config, train_command, write_dataset
from tests.train.processes import run, run_two


@pytest.mark.slow
def test_two_processes_train_in_a_bucket_and_one_resumes_and_captions(
    tmp_path, towers, monkeypatch
):
    data, root = write_dataset(tmp_path / "data"), epath.Path(f"gs://{fake_bucket.NAME}")
    words = train_command(root, root / "run", stream_config(towers))

    def losses():
        lines = bucket.objects["run/metrics.jsonl"][1].splitlines()
        return [json.loads(line)["loss"] for line in lines]

    with fake_bucket.serving() as bucket:
        for name, value in {**bucket.environment, "XDG_CACHE_HOME": str(tmp_path)}.items():
            monkeypatch.setenv(name, value)
        bucket.put("videos/", b"")  # as the console makes a folder
        for file in data.rglob("*.*"):
            bucket.put(str(file.relative_to(data)), file.read_bytes())
        for result in run_two(
            lambda at, n: [*words, "--coordinator", at, "--processes", 2, "--process-id", n]
        ):
            assert result.returncode == 0, result.stderr
        first = losses()

        # As if killed while saving step 4, and while exporting.
        del bucket.objects["run/checkpoints/4/commit_success.txt"]
        del bucket.objects["run/model/model.json"]
        bucket.put("run/model/.moving", b"")
        result = run(words)
        assert result.returncode == 0, result.stderr
        assert "Resuming from step 2" in result.stderr
        assert "Storing tokens" not in result.stderr
        assert len(first) == 4
        assert losses() == pytest.approx(first, rel=1e-5)
        assert not [name for name in bucket.objects if "/." in name and "written" not in name]

        result = run(["caption", root / "run/model", root / "videos/val_0.mp4", "--format=json"])
        assert result.returncode == 0, result.stderr
        assert list(json.loads(result.stdout)["results"]) == ["val_0"]
