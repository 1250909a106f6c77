import json

import jax
import pytest

from aiem_jax.cli.main import main
from aiem_jax.config import load_settings
from aiem_jax.errors import AiemError
from aiem_jax.plan import activations
from aiem_jax.plan.estimate import Plan
from aiem_jax.plan.topology import Topology, parse_topology
from aiem_jax.platform.devices import Device
from aiem_jax.train.stage import product_flops
from aiem_jax.two_stage.system import TwoStageSystem
from tests.tiny_data import flags

SHALLOW = {"model.reducer_layers": 2, "model.segment_layers": 2, "decoder.layers": 2}


@pytest.mark.parametrize(
    "text, kind, devices, gigabytes",
    [
        ("v5p-32", "TPU v5", 16, 95),
        ("v5litepod-16", "TPU v5 lite", 16, 16),
        (" TPU v6e-8", "TPU v6 lite", 8, 32),
        ("8xH100", "H100", 8, 80),
        ("8 h100s", "H100", 8, 80),
        ("L40S", "L40S", 1, 48),
        ("4 x A100-40GB", "A100", 4, 40),
    ],
)
def test_topologies_are_read_as_people_type_them(text, kind, devices, gigabytes):
    found = parse_topology(text)
    assert (found.device.kind, found.devices, found.memory) == (kind, devices, gigabytes * 1e9)


@pytest.mark.parametrize("text", ["", "v5p", "v5p-7", "v9-8", "0xH100", "99999xH100", "8xK80"])
def test_other_topologies_are_refused(text):
    with pytest.raises(AiemError):
        parse_topology(text)


def test_only_arrays_that_are_alive_together_count():
    def chain(x, weights):
        for _ in range(5):
            x = x @ weights
        return x.sum()

    shapes = [jax.ShapeDtypeStruct((rows, 8), "f4") for rows in (activations.ROWS, 8)]
    forward, backward = (jax.make_jaxpr(f)(*shapes).jaxpr for f in (chain, jax.grad(chain, 1)))
    assert activations.peak_bytes_per_row(forward) == 2 * 32
    assert activations.peak_bytes_per_row(backward) == 5 * 32  # 4 inputs kept, and a gradient


def test_what_does_not_fit_gets_a_change_that_does():
    settings = load_settings("youcook2", flags(dict.fromkeys(SHALLOW, 1)))
    whole = Plan.of(settings, Topology(Device("cpu"), 1, 0), 288)
    whole.topology = Topology(Device("cpu"), 1, whole.memory().total / 0.76)
    changes = whole.what_would_fit()
    assert changes == {"train.accumulate": 2}
    assert whole.memory(changes).total <= whole.topology.usable < whole.memory().total
    assert whole.memory({"compute.remat": True}).activations < whole.memory().activations
    whole.topology = Topology(Device("cpu"), 1, 1000)
    assert whole.what_would_fit() is None


def test_the_papers_model_is_planned_without_a_download(monkeypatch, capsys):
    monkeypatch.setattr("aiem_jax.backbones.pretrained.model_file", None)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    words = ["plan", "--config", "youcook2", "--topology", "8xH100", "--video-count", "10"]
    assert main([*words, "--json", *flags(dict.fromkeys(SHALLOW, 1))]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["store_bytes"] == 10 * 16 * 2 * (1089 * 1024 + 768)
    assert report["frozen_parameters"] == pytest.approx(303e6, rel=0.01)
    assert (report["fits"], report["mesh"]["data"]) == (True, 8)
    assert main([*words, "--topology", "v5p-512"]) == 1
    assert "This would: --config.mesh" in capsys.readouterr().err


def test_products_are_counted_in_every_turn_of_a_loop():
    def chain(x, weights):
        return jax.lax.scan(lambda x, _: (jax.jit(jax.numpy.matmul)(x, weights), None), x, None, 7)

    shapes = [jax.ShapeDtypeStruct((rows, 5), "f4") for rows in (3, 5)]
    assert product_flops(jax.make_jaxpr(chain)(*shapes).jaxpr) == 7 * 2 * 3 * 5 * 5


@pytest.mark.slow
def test_the_two_stage_system_is_planned_by_its_most_demanding_stage(monkeypatch, capsys):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    values = {"two_stage.captioners": "basic+segment", "train.batch_size": 8192}
    words = ["plan", "--config", "two_stage", "--topology", "v5e-8", "--json", *flags(values)]
    assert main(words) == 0
    report = json.loads(capsys.readouterr().out)
    counts = report["trained_parameters"]
    assert list(counts) == ["concepts", "context", "ranking", "pointer", "basic_segment"]
    assert counts["concepts"] == (768 + 1) * 1024 + (1024 + 1) * 1106
    # The context LSTM reads all 256 segments, and its gates cost this much forward alone.
    assert report["step_flops"] > 8192 * 256 * 2 * (768 + 1024) * 4096
    assert not report["fits"] and report["would_fit"]["train.accumulate"] > 1


@pytest.mark.slow
def test_the_papers_step_fits_one_h100_and_is_estimated_above_what_it_took_there():
    topology = parse_topology("1xH100")
    assert 24.8e9 < Plan.of(load_settings("youcook2"), topology).memory().total < topology.usable


def held_against_xla(plan, most_memory):
    """Nothing runs: the step is only compiled. Gives the estimate of its FLOPs over XLA's."""
    # For a CPU, XLA would drop the barriers that hold recomputation back until it is needed.
    options = {"xla_disable_hlo_passes": "cse_barrier_expander,optimization-barrier-expander"}
    compiled = plan.stages[0].traced_step().lower().compile(options)
    xla, ours = compiled.memory_analysis(), plan.memory()
    arguments = ours.weights_and_optimizer + ours.frozen + ours.batch
    memory = (ours.total - ours.outside_the_step) / (
        xla.argument_size_in_bytes + xla.temp_size_in_bytes
    )
    needed = xla.temp_size_in_bytes / (ours.gradients + ours.activations) - 1
    flops = plan.step_flops / (compiled.cost_analysis()["flops"] * plan.topology.devices)
    print(f"estimate / XLA: memory {memory:.2f}, FLOPs {flops:.2f}; margin needed {needed:.2f}")
    assert arguments == pytest.approx(xla.argument_size_in_bytes, rel=0.001)
    assert 1 <= memory < most_memory
    return flops


@pytest.mark.slow
@pytest.mark.parametrize(
    "devices, changes, most_memory",
    [
        (1, {}, 1.6),
        (1, {"train.accumulate": 2}, 1.6),
        (1, {"compute.remat": True}, 1.6),
        (4, {"mesh.fsdp": 4}, 1.6),
        (4, {"mesh.tensor": 2}, 2),  # the estimate does not divide activations by it
        (1, {"data.store_tokens": False}, 2.5),
    ],
    ids=["plain", "accumulate", "remat", "fsdp", "tensor", "pixels"],
)
def test_the_papers_step_needs_no_more_than_is_estimated(devices, changes, most_memory):
    """Its widths and lengths, at two layers a part."""
    settings = load_settings("youcook2", flags({**SHALLOW, "train.batch_size": 8, **changes}))
    plan = Plan.of(settings, Topology(Device("cpu"), devices, 0), 160, here=True)
    flops = held_against_xla(plan, most_memory)
    if not changes.keys() & {"train.accumulate", "compute.remat"}:  # XLA counts these otherwise
        assert 0.8 < flops <= 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["context", "ranking", "pointer", "cross_entropy", "augmented"])
def test_a_stage_needs_no_more_than_is_estimated(kind):
    settings = load_settings("two_stage", {"two_stage.captioners": "basic+segment+local"})
    [stage] = (
        own for own in TwoStageSystem.planned_stages(settings, 0) if own.job.stage.kind == kind
    )
    held_against_xla(Plan(settings, [stage], Topology(Device("cpu"), 1, 0), here=True), 2.5)


@pytest.mark.slow
def test_the_span_models_step_needs_no_more_than_is_estimated():
    plan = Plan.of(load_settings("small"), Topology(Device("cpu"), 1, 0), here=True)
    held_against_xla(plan, 2.5)
