"""Every shipped step, with the type and the kernels that CUDA and TPU get. Nothing is compiled."""

import dataclasses
import math
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from aiem_jax.online.time_tokens.settings import AiemSettings
from aiem_jax.online.vlm.wording import Search
from aiem_jax.plan.spans import SpansPlan
from aiem_jax.plan.spans_vlm import SpansVlmPlan
from aiem_jax.plan.two_stage import LargestCorpus, StagePlan
from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.config import load_settings, preset_names
from aiem_jax.data.prepare import Dataset, Images
from aiem_jax.data.splits import Inputs
from aiem_jax.decode.grammar import Rules
from aiem_jax.nn.local_devices import LocalDevices, _mapped
from aiem_jax.online.settings import SpansSettings
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.decoding import Decoding, Weights
from aiem_jax.online.time_tokens.objective import Captioning
from aiem_jax.plan.estimate import Plan, assumed_sizes
from aiem_jax.plan.targets import tracing_for
from aiem_jax.plan.topology import parse_topology
from aiem_jax.settings import Settings
from aiem_jax.sweep import plan as sweeps
from aiem_jax.sweep.file import load_sweep, sweep_names
from aiem_jax.systems.registry import system_class
from aiem_jax.train.mesh import mesh_shape
from aiem_jax.train.step import TrainStep
from aiem_jax.two_stage.networks import Method
from aiem_jax.two_stage.settings import CONTEXTS, TwoStageSettings

SHAPING = ("vision.", "time.", "model.", "decoder.", "compute.", "mesh.", "data.store_tokens")
SHAPING += ("retrieval.prefix_k", "retrieval.fusion_k", "retrieval.phrase_tokens")
SHAPING += ("retrieval.embedder", "train.batch_size", "train.accumulate", "pretrain.stage")


def presets_of(kind):
    return [name for name in preset_names() if isinstance(load_settings(name), kind)]


def shallow(settings):
    """Layers repeat, except that the decoder's last one skips its prefixes."""
    most = {"model.reducer_layers": 1, "model.segment_layers": 1, "decoder.layers": 2}
    return settings.override({key: min(settings.flat()[key], n) for key, n in most.items()})


def distinct(every):
    """One for each step that has other shapes or other operations."""
    flat = ((shallow(settings).flat(), settings) for settings in every if settings.system == "aiem")
    keyed = {
        repr([item for item in values.items() if item[0].startswith(SHAPING)]): own
        for values, own in flat
    }
    return [shallow(settings) for settings in keyed.values()]


def plan_for(settings, topology, here=False):
    plan = Plan(settings, parse_topology(topology), here=here)
    if plan.objective.vit_spec:
        vit = plan.vit_spec
        plan.vit_spec = dataclasses.replace(vit, stack=dataclasses.replace(vit.stack, layers=1))
        plan.objective = dataclasses.replace(plan.objective, vit_spec=plan.vit_spec)
        with tracing_for(plan.topology.device):
            plan.train_step = TrainStep(plan.objective, settings, plan.mesh)
    return plan


def lowered(plan):
    return plan.traced_step().lower(lowering_platforms=(plan.topology.device.platform,)).as_text()


def test_the_papers_step_lowers_for_a_gpu_host_with_cudnn():
    settings = shallow(Settings()).override({"mesh.fsdp": 2, "mesh.tensor": 2})
    assert "cudnn$fmha" in lowered(plan_for(settings, "8xH100", here=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topology", "kernel"), [("8xH100", "cudnn$fmha"), ("v5e-8", "tpu_custom")]
)
@pytest.mark.parametrize("live", [False, True])
def test_the_papers_search_lowers_with_each_targets_kernel(topology, kernel, live):
    plan, devices = plan_for(shallow(Settings()), topology), LocalDevices(1 if live else None)
    model, videos, segments = plan.objective.model, len(devices), 1 if live else 16
    params, phrases = jax.tree.map(
        lambda array: array.update(sharding=None),
        (plan.train_step.abstract.params, plan.frozen.phrases),
    )
    weights = Weights(params, np.ones(plan.ids.size, bool), phrases)
    rules = Rules(*np.ones((5, videos * segments), np.int32))
    rows = model.clip_shapes(videos, segments), model.empty_memory(videos, live), rules
    with tracing_for(plan.topology.device):
        traced = _mapped.trace(Decoding(model, plan.ids), devices.mesh, weights, rows)
    assert kernel in traced.lower(lowering_platforms=(plan.topology.device.platform,)).as_text()


def test_in_float32_a_gpu_multiplies_at_full_precision():
    text = lowered(plan_for(shallow(Settings()), "T4"))
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 50
    assert [line for line in products if "HIGHEST, HIGHEST" not in line] == []
    assert "bf16" not in text and "cudnn" not in text


@pytest.mark.parametrize("devices", [1, 4, 8])
@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_has_a_mesh_on_a_hosts_devices(preset, devices):
    """By the sizes of the whole model, as a run checks them before its first step."""
    settings = load_settings(preset).for_stage()
    system = system_class(settings.system)(settings, None, None, None)
    if settings.system == "aiem":
        model = ConfiguredModel(settings, assumed_sizes(settings)[1])
        system.job = SimpleNamespace(objective=Captioning(model))
    assert math.prod(mesh_shape(settings, devices, *system.divided_sizes())) == devices


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["256xH100", "v5p-512"])
def test_the_full_step_traces_on_256_devices(topology):
    changes = {"train.batch_size": 64, "mesh.fsdp": 8, "mesh.tensor": 4}
    changes |= {"mesh.shard_phrases_above": 0, "data.store_tokens": False}
    plan = Plan(Settings().override(changes), parse_topology(topology))
    if plan.topology.device.platform == "cuda":  # JAX lowers cuDNN only on devices that exist
        assert "dot_product_attention_bwd" in str(plan.traced_step().jaxpr)
        return
    text = lowered(plan)
    assert "mhlo.num_partitions = 256" in text and "tpu_custom_call" in text


@pytest.fixture(scope="module")
def every(tmp_path_factory):
    """The settings of every preset, and of every run of every sweep."""
    folder = epath.Path(tmp_path_factory.mktemp("sweeps"))
    (folder / "events.json").write_text("{}")
    events = [str(folder / "events.json")]
    dataset = Dataset(Inputs(str(folder)), events, events)
    sources = sweeps.Sources(dataset, Images(["images"]), str(folder))
    plans = (sweeps.Plan(load_sweep(name), sources, folder, 1, None) for name in sweep_names())
    points = [run.settings for plan in plans for run in plan.runs]
    return [*map(load_settings, preset_names()), *points]


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["8xA100", "v5e-8"])
def test_every_preset_and_every_sweep_point_traces(topology, every):
    steps = distinct(settings.for_stage() for settings in every)
    print(f"{len(steps)} distinct steps of {len(every)}")
    assert len(steps) > 10
    for settings in steps:
        plan = plan_for(settings, topology)
        assert plan.runtime.dtype == "bfloat16" and plan.runtime.attention != "plain"
        plan.traced_step()


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["8xA100", "v5e-8"])
@pytest.mark.parametrize("preset", presets_of(SpansSettings))
def test_each_span_models_step_lowers_for_each_target(preset, topology):
    plan = SpansPlan(load_settings(preset), parse_topology(topology), here=True)
    assert "bf16" in lowered(plan)


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["8xA100", "v5e-8"])
def test_the_writers_step_and_search_lower_for_each_target(topology, monkeypatch):
    settings = load_settings("base", {"mesh.fsdp": 2})
    spec = pretrained.writer_spec(settings.writer.name)
    spec = dataclasses.replace(spec, decoder=dataclasses.replace(spec.decoder, layers=2))
    monkeypatch.setattr(pretrained, "writer_spec", lambda _: spec)
    plan, devices = SpansVlmPlan(settings, parse_topology(topology), here=True), LocalDevices()
    platform, objective = plan.topology.device.platform, plan.objective
    assert ("cudnn$fmha" if platform == "cuda" else "bf16") in lowered(plan)
    assert plan.memory().total < plan.topology.usable

    params, frozen = plan._unsharded()
    search = Search(objective.decoder, objective.prompt, 0, 4, 24, 1.0)
    rows = (plan.batch(len(devices)).image_tokens,)
    with tracing_for(plan.topology.device):
        traced = _mapped.trace(search, devices.mesh, {"params": frozen, **params}, rows)
    assert "stablehlo.while" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.slow
def test_each_stage_of_every_two_stage_preset_and_sweep_point_lowers(every, monkeypatch):
    """These networks choose nothing by the device, so one trace serves both targets."""
    # JAX lowers the reward's call to the host only for a device that exists.
    monkeypatch.setattr(jax, "pure_callback", lambda _, shape, tokens, *rest: tokens.mean(-1))
    steps = {}
    for settings in (own for own in every if isinstance(own, TwoStageSettings)):
        for job in LargestCorpus.of(settings).jobs():
            shapes = jax.tree.map(np.shape, job.source(0)), settings.train.batch_size
            steps[type(job.objective), job.objective.model, repr(shapes)] = job
    print(f"{len(steps)} distinct steps")
    switches = {switch for job in steps.values() for switch in job.stage.switches}
    assert switches >= set(CONTEXTS) and len({job.stage.kind for job in steps.values()}) >= 6
    for job in steps.values():
        traced = StagePlan(job, parse_topology("8xA100"), here=True).traced_step()
        for platform in ("cuda", "tpu"):
            assert "num_partitions = 8" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.slow
def test_the_two_stage_systems_search_lowers_for_each_target():
    settings = load_settings("two_stage", {"two_stage.captioners": "basic+location+bi+sentence"})
    corpus, devices = LargestCorpus.of(settings), LocalDevices()
    [job] = (job for job in corpus.jobs() if job.stage.kind == "cross_entropy")
    plan = StagePlan(job, parse_topology("8xA100"))
    search = Method(job.objective.model, "best", (5, 40, 3))
    shared = plan._unsharded()[0], corpus.assets.vocabulary.words()
    traced = _mapped.trace(search, devices.mesh, shared, plan.batch(len(devices))[:1])
    for platform in ("cuda", "tpu"):
        assert "stablehlo.while" in traced.lower(lowering_platforms=(platform,)).as_text()


def test_no_preset_is_of_a_system_that_is_not_traced_here():
    assert presets_of(AiemSettings | SpansSettings | TwoStageSettings) == preset_names()
