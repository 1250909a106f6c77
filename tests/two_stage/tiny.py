"""Overrides of `two_stage_small` that make every network tiny, and train every stage."""

from aiem_jax.config import load_settings

TINY = {
    "vision.frame_size": 16,
    "time.segments": 16,
    "decoder.max_tokens": 8,
    "decode.beams": 2,
    "train.steps": 10,
    "train.batch_size": 8,
    "train.warmup_steps": 2,
    "train.log_every": 1,
    "two_stage.captioners": "basic+semantic+segment+local",
    "two_stage.concepts.instances": 2,
    "two_stage.ranking.windows": 16,
    "two_stage.ranking.candidates": 12,
    "two_stage.pointer.most_events": 4,
    "two_stage.reinforce.meteor": 0.0,
    "two_stage.reinforce.step_share": 0.1,
    "two_stage.reinforce.augmented_share": 0.1,
    "two_stage.captioner.inter_width": 32,
    "two_stage.captioner.embedding": 16,
    "two_stage.captioner.attended": 2,
    "two_stage.captioner.neighbours": 2,
    **{
        f"two_stage.{part}.width": 32
        for part in ("concepts", "context", "ranking", "pointer", "captioner")
    },
}


def tiny_settings(values=()):
    return load_settings("two_stage_small").override(TINY | dict(values))
