"""Every shipped step, with the type and the kernels that CUDA and TPU get. Nothing is compiled."""

import dataclasses
import math
import re

import flax.linen as nn
import jax
import numpy as np
import pytest
from etils import epath

from aiem_jax.config import load_settings, preset_names
from aiem_jax.data.prepare import Dataset, Images
from aiem_jax.data.splits import Inputs
from aiem_jax.decode.grammar import Rules
from aiem_jax.nn.local_devices import LocalDevices, _mapped
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.decoder import Prompt
from aiem_jax.online.spans.describing import SentenceSearch
from aiem_jax.online.spans.networks import decoder_variables
from aiem_jax.online.text_decoder import assumed_ids
from aiem_jax.online.time_tokens.decoding import Decoding, Weights
from aiem_jax.online.vlm.describing import BeamSearch
from aiem_jax.plan.estimate import Plan
from aiem_jax.plan.targets import tracing_for
from aiem_jax.plan.topology import parse_topology
from aiem_jax.sweep import plan as sweeps
from aiem_jax.sweep.file import load_sweep, sweep_names
from aiem_jax.systems.registry import system_class
from aiem_jax.text.time_tokens import time_format
from aiem_jax.train.mesh import mesh_shape
from aiem_jax.two_stage.networks import Method
from aiem_jax.two_stage.settings import CONTEXTS, TwoStageSettings
from aiem_jax.two_stage.training.planning import planned_stages

SPAN_PRESETS = ["small", "base", "large"]
SHAPING = ("vision.", "time.", "model.", "decoder.", "compute.", "mesh.", "data.store_tokens")
SHAPING += ("retrieval.prefix_k", "retrieval.fusion_k", "retrieval.phrase_tokens")
SHAPING += ("retrieval.embedder", "train.batch_size", "train.accumulate", "pretrain.stage")
SHAPING += ("writer.name",)


def shallow(settings):
    """Layers repeat, except that the decoder's last one skips its prefixes."""
    most = {"model.reducer_layers": 1, "model.segment_layers": 1, "decoder.layers": 2}
    return settings.override({key: min(settings.flat()[key], n) for key, n in most.items()})


def distinct(every):
    """One for each step that has other shapes or other operations."""
    online = (settings for settings in every if settings.system == "online")
    flat = ((shallow(settings).flat(), settings) for settings in online)
    keyed = {
        repr([item for item in values.items() if item[0].startswith(SHAPING)]): own
        for values, own in flat
    }
    return [shallow(settings) for settings in keyed.values()]


def one_layer(stack):
    return dataclasses.replace(stack, layers=1)


def plan_for(settings, topology, here=False):
    """With frozen pretrained networks cut to one layer."""
    topology = parse_topology(topology)
    settings = settings.for_devices(topology.devices)
    stages = list(system_class(settings.system).planned_stages(settings, 0))
    for number, stage in enumerate(stages):
        if vit := getattr(stage, "vit", None):
            vit = dataclasses.replace(vit, stack=one_layer(vit.stack))
            stages[number] = dataclasses.replace(stage, vit=vit)
        if spec := getattr(stage, "spec", None):
            spec = dataclasses.replace(spec, decoder=one_layer(spec.decoder))
            stages[number] = dataclasses.replace(stage, spec=spec)
    return Plan(settings, stages, topology, here)


def lowered(plan, stage=0):
    platforms = (plan.topology.device.platform,)
    return plan.stages[stage].traced_step().lower(lowering_platforms=platforms).as_text()


def unsharded(arrays):
    return jax.tree.map(lambda array: array.update(sharding=None), arrays)


def lowered_search(plan, search, shared, rows, devices):
    with tracing_for(plan.topology.device):
        traced = _mapped.trace(search, devices.mesh, unsharded(shared), rows)
    return traced.lower(lowering_platforms=(plan.topology.device.platform,)).as_text()


def test_the_papers_step_lowers_for_a_gpu_host_with_cudnn():
    settings = shallow(OnlineSettings()).override({"mesh.fsdp": 2, "mesh.tensor": 2})
    assert "cudnn$fmha" in lowered(plan_for(settings, "8xH100", here=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topology", "kernel"), [("8xH100", "cudnn$fmha"), ("v5e-8", "tpu_custom")]
)
@pytest.mark.parametrize("live", [False, True])
def test_the_papers_search_lowers_with_each_targets_kernel(topology, kernel, live):
    plan, devices = plan_for(shallow(OnlineSettings()), topology), LocalDevices(1 if live else None)
    [stage], videos, segments = plan.stages, len(devices), 1 if live else 16
    model, ids = (
        stage.objective.model,
        assumed_ids(plan.settings, time_format(plan.settings.time).bins),
    )
    words = jax.ShapeDtypeStruct((ids.size,), bool)
    weights = Weights(stage.train_step.abstract.params, words, stage.frozen.phrases, None)
    weights = weights._replace(floor=jax.ShapeDtypeStruct((), "f4"))
    rules = Rules(*np.ones((5, videos * segments), np.int32))
    rows = model.clip_shapes(videos, segments), model.empty_memory(videos, live), rules
    assert kernel in lowered_search(plan, Decoding(model, ids), weights, rows, devices)


def test_in_float32_a_gpu_multiplies_at_full_precision():
    text = lowered(plan_for(shallow(OnlineSettings()), "T4"))
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 50
    assert [line for line in products if "HIGHEST, HIGHEST" not in line] == []
    assert "bf16" not in text and "cudnn" not in text


@pytest.mark.slow
@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_has_a_mesh_on_a_hosts_devices(preset):
    """By the sizes of the whole model, as a run checks them before its first step."""
    settings = load_settings(preset).for_stage()
    stages = system_class(settings.system).planned_stages(settings, 0)
    for stage in stages:
        for devices in (1, 4, 8):
            shape = mesh_shape(settings.for_devices(devices), devices, *stage.divided_sizes())
            assert math.prod(shape) == devices


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["256xH100", "v5p-512"])
def test_the_full_step_traces_on_256_devices(topology):
    changes = {"train.batch_size": 64, "mesh.fsdp": 8, "mesh.tensor": 4}
    changes |= {"mesh.shard_phrases_above": 0, "data.store_tokens": False}
    plan = Plan.of(OnlineSettings().override(changes), parse_topology(topology))
    if plan.topology.device.platform == "cuda":  # JAX lowers cuDNN only on devices that exist
        assert "dot_product_attention_bwd" in str(plan.stages[0].traced_step().jaxpr)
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
        for stage in plan_for(settings, topology).stages:
            assert stage.runtime.dtype == "bfloat16" and stage.runtime.attention != "plain"
            stage.traced_step()


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["8xH100", "v5p-32"])
@pytest.mark.parametrize("preset", SPAN_PRESETS)
def test_a_span_model_scales_with_no_mesh_or_batch_flag(preset, topology):
    given = load_settings(preset)
    whole = Plan.of(given, parse_topology(topology))
    assert whole.memory().total < whole.topology.usable
    train, devices = whole.settings.train, whole.topology.devices
    assert train.batch_size >= devices
    growth = train.batch_size / given.train.rate_batch
    assert train.learning_rate == pytest.approx(given.train.learning_rate * growth**0.5)

    plan = plan_for(shallow(given), topology, here=topology == "8xH100")
    for stage in range(len(plan.stages)):
        text = lowered(plan, stage)
        assert "bf16" in text and f"num_partitions = {devices}" in text


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["8xA100", "v5e-8"])
@pytest.mark.parametrize("preset", ["small", "large"])
def test_a_span_decoders_search_lowers_for_each_target(preset, topology):
    plan, devices = plan_for(shallow(load_settings(preset)), topology), LocalDevices()
    [own], rows = plan.stages, len(devices)
    networks, model = own.objective.networks, plan.settings.model
    said = jax.tree.map(
        lambda array: array.update(shape=(rows, *array.shape[2:])),
        own.stage.batch_shapes(1).sentences,
    )
    shown = (rows, plan.settings.decoder.span_frames)
    features = np.zeros((*shown, own.stage.widths.features), "f4")
    tokens = np.zeros((*shown, model.queries, model.width), "f2") if model.queries else None
    inputs = Prompt(said.summary, said.fused, said.phrases, features, tokens), np.ones(rows, bool)
    variables = decoder_variables(own.train_step.abstract.params, own.frozen.language_model)
    shared = variables, jax.ShapeDtypeStruct((networks.ids.size,), bool)
    assert "stablehlo.while" in lowered_search(
        plan, SentenceSearch(networks, 24), shared, inputs, devices
    )


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["8xA100", "v5e-8"])
def test_the_writers_step_and_search_lower_for_each_target(topology):
    plan = plan_for(load_settings("base", {"mesh.fsdp": 2}), topology, here=True)
    own, devices = plan.stages[1], LocalDevices()
    assert ("cudnn$fmha" if plan.topology.device.platform == "cuda" else "bf16") in lowered(plan, 1)
    search = BeamSearch(own.objective.decoder, 0, 4, 24, 1.0)
    variables = {"params": own.frozen, **own.train_step.abstract.params}
    rows = own.stage.batch_shapes(len(devices))[:2]
    assert "stablehlo.while" in lowered_search(plan, search, variables, rows, devices)


@pytest.mark.slow
def test_each_stage_of_every_two_stage_preset_and_sweep_point_lowers(every, monkeypatch):
    """These networks choose nothing by the device, so one trace serves both targets."""
    # JAX lowers the reward's call to the host only for a device that exists.
    monkeypatch.setattr(jax, "pure_callback", lambda _, shape, tokens, *rest: tokens.mean(-1))
    steps = {}
    for settings in (own for own in every if isinstance(own, TwoStageSettings)):
        for stage in planned_stages(settings):
            objective, shapes = stage.job.objective, stage.batch_shapes(settings.train.batch_size)
            steps[type(objective), objective.model, repr(shapes)] = stage
    jobs = [stage.job for stage in steps.values()]
    print(f"{len(steps)} distinct steps")
    switches = {switch for job in jobs for switch in job.stage.switches}
    assert switches >= set(CONTEXTS) and len({job.stage.kind for job in jobs}) >= 6
    for stage in steps.values():
        plan = Plan(stage.settings, [stage], parse_topology("8xA100"), here=True)
        traced = plan.stages[0].traced_step()
        for platform in ("cuda", "tpu"):
            assert "num_partitions = 8" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.slow
def test_the_two_stage_systems_search_lowers_for_each_target():
    settings = load_settings("two_stage", {"two_stage.captioners": "basic+location+bi+sentence"})
    [stage] = (own for own in planned_stages(settings) if own.job.stage.kind == "cross_entropy")
    objective, devices = stage.job.objective, LocalDevices()
    search = Method(objective.model, "best", (5, 40, 3))
    params = nn.unbox(jax.eval_shape(objective.initial_params, jax.random.key(0)))
    shared = params, stage.corpus.assets.vocabulary.words()
    traced = _mapped.trace(search, devices.mesh, shared, stage.batch_shapes(len(devices))[:1])
    for platform in ("cuda", "tpu"):
        assert "stablehlo.while" in traced.lower(lowering_platforms=(platform,)).as_text()


def test_no_preset_is_of_a_kind_that_is_not_traced_here():
    settings = {name: load_settings(name) for name in preset_names()}
    assert {own.system for own in settings.values()} == {"online", "two_stage"}
    online = {name: own for name, own in settings.items() if own.system == "online"}
    assert {name for name, own in online.items() if own.scores_spans} == {"demo", *SPAN_PRESETS}
