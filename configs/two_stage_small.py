"""The two-stage system for a laptop: `small`'s frames in segments of a second, and small LSTMs."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("two_stage")
    config.vision.update(load_config("small").vision)
    config.time.update(segment_seconds=1.0, frames_per_segment=2, segments=128)
    config.decoder.update(vocabulary_size=2046, max_tokens=24)  # 2,048 with BOS and EOS
    config.train.update(steps=1000, batch_size=32, learning_rate=4e-3, warmup_steps=50)
    config.train.update(weight_decay=0.1, checkpoint_every=500, validate_every=1000)
    config.decode.beams = 3
    own = config.two_stage
    own.captioners = "basic+segment+location+local,basic+semantic"
    own.no_repeats = 3  # a small decoder goes round in circles otherwise
    own.concepts.update(count=256, width=256, step_share=0.4)
    own.context.update(width=96, step_share=0.2, rate_share=2.0)
    own.ranking.update(width=48, windows=64, step_share=0.4)
    own.pointer.update(width=48, most_events=16, step_share=0.2, rate_share=2.0)
    own.captioner.update(width=192, inter_width=160, embedding=128, attended=6, neighbours=3)
    # The rewarded stages gain nothing on cooking: see docs/two-stage-results.md.
    own.reinforce.update(step_share=0.0, augmented_share=0.0, rate_share=0.025)
    own.proposals.k = 1
    return config
