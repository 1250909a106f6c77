"""A config file with its own key, loss, module and writer, from training to a shared export."""

import functools
import hashlib
import http.server
import json
import shutil
import threading

import huggingface_hub
import pytest
from huggingface_hub import constants

import aiem_jax
from aiem_jax import AiemError, Captioner, Validation, extensions, load_settings
from aiem_jax.cli.main import main
from aiem_jax.data.store.encoding import Encoding
from aiem_jax.metrics import scorer
from aiem_jax.online.job import OnlineJob
from aiem_jax.online.system import OnlineSystem
from aiem_jax.online.time_tokens.objective import Captioning
from aiem_jax.systems.registry import load_export
from aiem_jax.two_stage.training.jobs import Supervised
from tests.tiny_data import flags, paper_config, train_command, write_dataset
from tests.tiny_images import write_folder
from tests.train.processes import logged
from tests.two_stage.tiny import TINY

CONFIG = """
import pathlib
from typing import Any

import jax.numpy as jnp

import aiem_jax as aiem

pathlib.Path(__file__).with_suffix(".ran").touch()


@aiem.register_module("gained")
class Gained(aiem.Aiem):
    settings: Any = None

    def setup(self):
        super().setup()
        self.gain = self.param("gain", lambda _: self.settings.mine.gain * jnp.ones(1))

    def mix_segments(self, x, *rest):
        return super().mix_segments(self.gain * x, *rest)


@aiem.register_loss("doubled")
def doubled(objective, settings, *inputs):
    total, tokens = objective.loss(*inputs)
    return aiem.Loss(2 * total, tokens, {"plain": total / tokens})


@aiem.register_writer("lines")
class Lines:
    def __init__(self, workdir, settings):
        self.file = open(workdir / "lines.txt", "a")
        self.flush, self.close = self.file.flush, self.file.close

    def write_hparams(self, hparams):
        print("gain", hparams["mine.gain"], file=self.file)

    def write_scalars(self, step, scalars):
        print(step, *scalars, file=self.file)


def get_config(gain="1"):
    config = aiem.default_config()
    config.vision.update(grid=1, tokens="pooled")
    config.time.update(format="stream", frames_per_segment=2, segments=4, window=8, bins=4)
    config.model.update(width=16, heads=2, mlp_width=16, queries=0, segment_layers=1)
    config.model.module, config.train.loss, config.train.writers = "gained", "doubled", "lines"
    config.decoder.update(name="", layers=1)
    config.retrieval.update(prefix_k=0, fusion_k=0)
    config.train.update(steps=2, batch_size=8, log_every=1, validate_every=1)
    config.compute.remat = True
    with config.unlocked():
        config.mine = {"gain": float(gain)}
    return config
"""


def train(folder, config, *flags, workdir="run"):
    return main([*train_command(folder, folder / workdir, {}, config, "features"), *flags])


@pytest.fixture(scope="module", autouse=True)
def scripted_validation():
    """Step 1 is the best, and each step has another operating point."""
    results = iter([(9.0, 0.125), (1.0, 0.25)])

    def validate(*_):
        cider, silence = next(results, (0.0, 0.75))
        return Validation({"cider": cider, "f1": 0.0}, {"decode.silence": silence})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnlineJob, "validate", validate)
        patch.setattr(scorer, "has_java", lambda: False)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write_dataset(tmp_path_factory.mktemp("own"), videos=False)
    (folder / "mine.py").write_text(CONFIG)
    assert train(folder, f"{folder}/mine.py:3") == 0
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    """A copy, in a process that has not run the config file."""
    extensions.modules.known.pop("gained", None)
    extensions.losses.known.pop("doubled", None)
    return shutil.copytree(trained, tmp_path / "copy", ignore=shutil.ignore_patterns("*.ran"))


def test_its_loss_module_and_writer_are_used(folder):
    run = folder / "run"
    assert logged(run, "loss") == pytest.approx([2 * loss for loss in logged(run, "plain")])
    assert load_export(run / "model").params["gain"] == pytest.approx([3], abs=0.01)
    lines = (run / "lines.txt").read_text().splitlines()
    assert lines[0] == "gain 3.0" and "train/plain" in lines[1] and "validation/f1" in lines[2]


def test_it_resumes_but_not_with_another_value_of_its_own_key(folder, capsys):
    assert train(folder, f"{folder}/mine.py:3", "--config.mine.gain=4") == 1
    assert "differs in mine.gain (was 3.0, now 4.0)" in capsys.readouterr().err
    assert train(folder, f"{folder}/mine.py:3", "--config.decode.silence=0.9") == 0
    assert "Resuming from step 2" in (said := capsys.readouterr().err)
    assert "has changed" not in said
    assert (
        load_export(folder / "run/model").assets.settings.decode.silence == 0.9
    )  # the user's wins


def test_resuming_with_other_code_is_never_silent(folder, capsys):
    (folder / "mine.py").write_text(f"{CONFIG}\nEDITED = True\n")
    assert train(folder, f"{folder}/mine.py:3") == 0
    assert "train.loss=doubled has changed" in capsys.readouterr().err


def test_its_code_runs_only_when_it_is_passed(folder):
    with pytest.raises(AiemError, match=r"model\.module names 'gained'.* --code FILE"):
        Captioner.load(folder / "run/model")
    assert not (folder / "mine.ran").exists()
    captioner = Captioner.load(folder / "run/model", code=folder / "mine.py")
    assert type(captioner.model.model.model().module).__name__ == "Gained"
    assert (folder / "mine.ran").exists()


def test_an_export_has_its_checkpoints_operating_point_and_not_its_machine(folder):
    assert main(["export", f"{folder}/run", "--out", f"{folder}/last", "--step", "latest"]) == 0
    best, last = (
        json.loads((folder / m / "model.json").read_text()) for m in ("run/model", "last")
    )
    assert [model["settings"]["decode"]["silence"] for model in (best, last)] == [0.125, 0.25]
    assert not best["settings"]["compute"]["remat"] and not best["settings"]["train"]["writers"]
    assert "| cider | 9.0 |" in (folder / "run/model/README.md").read_text()


def test_an_edited_model_card_is_not_replaced(folder, capsys):
    words = ["export", f"{folder}/run", "--out", f"{folder}/run/model"]
    assert main(words) == 0
    with open(folder / "run/model/README.md", "a") as card:
        card.write("Trained on my holiday videos.\n")
    assert main(words) == 1
    assert "would delete README.md" in capsys.readouterr().err


def test_only_keys_that_need_no_training_can_be_set_when_loading(folder, capsys):
    config = {"decode.beams": "2", "compute.dtype": "bfloat16"}
    loaded = Captioner.load(folder / "run/model", config=config, code=folder / "mine.py").model
    assert (loaded.settings.decode.beams, loaded.settings.compute.dtype) == (2, "bfloat16")
    evaluate = ["--features", f"{folder}/features", "--references", f"{folder}/val.json"]
    for command, rest in (("evaluate", evaluate), ("caption", [f"{folder}/val.json"])):
        assert main([command, f"{folder}/run/model", *rest, "--config.model.width=32"]) == 1
        assert "model.width was fixed by training" in capsys.readouterr().err


@pytest.mark.slow
def test_an_export_is_fine_tuned_with_its_own_settings(folder, capsys):
    flags = ["--code", f"{folder}/mine.py", "--config.train.learning_rate=0"]
    assert train(folder, f"{folder}/run/model", *flags, workdir="tuned") == 0
    assert f"Starting from {folder}/run/model" in capsys.readouterr().err
    before, after = (load_export(folder / run / "model") for run in ("run", "tuned"))
    assert after.params["gain"] == before.params["gain"] != 3
    assert after.assets.settings.mine.gain == 3 and after.assets.settings.decode.silence == 0.75
    assert train(folder, f"{folder}/run/model", *flags, workdir="tuned") == 0


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """Serves the export as owner/name, and gives the paths that were asked for."""
    root, commit, asked = folder / "run/model", "a" * 40, []
    (root / "modeling.py").write_text("raise SystemExit")
    held = {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            asked.append(path)
            body = held.get(path.split("/", 5)[-1]) if "/owner/name/resolve/" in path else None
            if path.startswith("/api/models/owner/name"):
                info = {"id": "owner/name", "sha": commit}
                info["siblings"] = [{"rfilename": name} for name in held]
                tree = [
                    {"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()}
                    for n, b in held.items()
                ]
                body = json.dumps(tree if "/tree/" in path else info).encode()
            self.send_response(401 if body is None else 200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"" if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        for name in ("hf_hub_download", "snapshot_download"):
            own = functools.partial(getattr(huggingface_hub, name), **options)
            monkeypatch.setattr(huggingface_hub, name, own)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


def test_an_export_loads_from_the_hub_only_by_its_prefix(folder, hub):
    with pytest.raises(AiemError, match="holds no AIEM model"):
        Captioner.load("owner/name")
    assert not hub
    assert load_export("hf://owner/name").params["gain"] == pytest.approx([3], abs=0.01)
    assert not any("modeling.py" in path for path in hub)
    assert load_settings("hf://owner/name").start.model == "hf://owner/name"
    with pytest.raises(AiemError, match="no public model has that name"):
        Captioner.load("hf://owner/other")
    with pytest.raises(AiemError, match="must look like hf://OWNER/NAME"):
        Captioner.load("hf://name")


def test_settings_are_fitted_once_and_never_over_the_users(folder, monkeypatch, caplog):
    def fitted(workdir, overrides=()):
        settings = load_settings(f"{folder}/mine.py:3", overrides)
        inputs = aiem_jax.Inputs(features=[str(folder / "features")])
        dataset = aiem_jax.Dataset(inputs, [f"{folder}/train.json"], [f"{folder}/val.json"])
        with aiem_jax.start_run(settings, dataset, folder / workdir) as run:
            return run.prepared.assets.settings.decode.silence

    monkeypatch.setattr(
        OnlineSystem, "fit_before_encoding", lambda _, items: {"decode.silence": 1 / len(items)}
    )
    assert fitted("new") == 1 / 8
    assert fitted("new", {"decode.silence": 0.5}) == 0.5
    assert fitted("run") == 0.5


@pytest.mark.parametrize("preset", ["youcook2", "caption_pretrain", "two_stage_small"])
def test_a_step_that_cannot_run_fails_before_anything_is_encoded(
    tmp_path, towers, monkeypatch, capsys, preset
):
    def refuse(*_):
        raise AiemError("Unsupported sequence length")

    monkeypatch.setattr(Captioning, "loss", refuse)
    monkeypatch.setattr(Supervised, "loss", refuse)
    monkeypatch.setattr(Encoding, "run", lambda *_: pytest.fail("images were encoded"))
    values = paper_config(towers)
    if preset == "two_stage_small":
        values = TINY | {"vision.name": towers["dinov2"]}
    if preset == "caption_pretrain":
        words = ["train", f"--config={preset}", f"--images={write_folder(tmp_path / 'photos', 4)}"]
        words += [f"--workdir={tmp_path / 'run'}", *flags(values | {"data.store_tokens": True})]
    else:
        data = write_dataset(tmp_path, train=2, val=1)
        words = train_command(data, tmp_path / "run", values, preset)
    assert main(words) == 1
    assert "Unsupported sequence length" in capsys.readouterr().err
