"""The span head's rows of speed.py: the paper's widths and layers, on the peer's own videos."""

from typing import Any

import jax
import numpy as np
import speed_ceiling as ceiling
from speed_ours import Job, random_weights
from speed_presets import RandomSteps, random_batch
from speed_workload import Workload

from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.decode.beam_search import Beams
from aiem_jax.decode.spans import SpanChooser
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import Runtime, for_search
from aiem_jax.nn.sharding import to_device
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans import frames
from aiem_jax.online.spans.decoder import Prompt
from aiem_jax.online.spans.describing import SentenceSearch, in_rows
from aiem_jax.online.spans.head import span_lengths
from aiem_jax.online.spans.networks import decoder_variables
from aiem_jax.online.spans.scoring import STORED_FRAMES, FrameScorer
from aiem_jax.online.spans.search import SpanScoring
from aiem_jax.online.spans.stage import SpanStage
from aiem_jax.phrases.retrieval import compiled_top_k
from aiem_jax.train.stage import product_flops

EVENTS = 8  # YouCook2's videos have 7.7
TIME_TOKENS = 2  # that begin each of the peer's targets
# A frame every 2 s and spans of up to 80 s suit YouCook2. The head's widths are those of `large`.
SPANS = {"model.head": "spans", "time.format": "stream", "vision.grid": 1}
SPANS |= {"time.frames_per_segment": 1, "time.segment_seconds": 2.0, "time.window": 40}
SPANS |= {"spans.width": 256, "spans.span_width": 64, "spans.sentences": EVENTS}
SPANS |= {"decoder.span_frames": 4, "spans.most_labels": 0}  # YouCook2 has no repeated labels


def stage_of(work: Workload) -> SpanStage:
    """Each frame is read alone, and gets its share of the queries of the paper's grid."""
    paper, each = work.settings, work.settings.time.frames_per_segment
    values = paper.flat() | SPANS | {"time.segments": work.segments * each}
    values["model.queries"] = max(1, paper.model.queries // each)
    return SpanStage.assumed(OnlineSettings().override(values))


def train(work: Workload) -> tuple[Job, list[ceiling.Cost]]:
    stage = stage_of(work)
    step = RandomSteps(stage)
    return step, ceiling.step(stage.flops(), step.train_step.abstract.params)


class Captioning:
    """Scores and chooses a video's spans, and then retrieves and writes for the peer's events.

    Every sentence is as long as the peer's longest. The host's re-ranking and vote are left out.
    """

    def __init__(self, work: Workload) -> None:
        self.work, self.stage = work, stage_of(work)
        objective, lengths = self.stage.objective(self.stage.runtime()), work.lengths()[0]
        self.networks, self.settings = objective.networks, self.stage.settings
        self.events, self.length = int((lengths > 1).sum()), int(lengths.max()) - TIME_TOKENS
        self.params = random_weights(jax.eval_shape(objective.initial_params, jax.random.key(0)))
        self.frozen = random_weights(self.stage.frozen_shapes())
        self.scorer = FrameScorer(
            self.networks, SpanScoring, self.params, self.frozen, LocalDevices(1)
        )
        variables = for_search(decoder_variables(self.params), self.networks.runtime)
        ids, self.search = self.networks.ids, SentenceSearch(self.networks, self.length)
        self.weights = LocalDevices().replicate((variables, np.arange(ids.size) < ids.text))
        self.table, self.phrases = work.phrases()
        self.keys = to_device(self.table)
        self.batch = random_batch(self.stage)
        self.video = VisualTokens(self.batch.pooled[0], self.batch.tokens[0])

    def __call__(self) -> Beams:
        settings, window = self.settings, self.settings.time.window_frames
        [reduced] = self.scorer.reduced([self.video], STORED_FRAMES)
        [scores] = self.scorer.videos([reduced])
        lengths, decode = span_lengths(settings.spans.lengths, window), settings.decode
        SpanChooser(lengths, settings.lookahead, 1 - decode.silence, decode.nms).add(scores)
        # Random weights would choose any number of spans, so equal parts stand in for them.
        edges = np.linspace(0, len(reduced.pooled), self.events + 1).astype(int)
        summaries = [
            frames.summary(reduced.pooled[:after], length, self.frozen.projection, window)
            for after, length in zip(edges[1:], np.diff(edges), strict=True)
        ]
        at = frames.spread_frames(edges[:-1], edges[1:], settings.decoder.span_frames)
        pooled = reduced.pooled[at].astype(np.float32)
        rows = np.asarray(compiled_top_k(pooled.mean(1), self.keys, settings.retrieval.fusion_k)[1])
        retrieved = self.table[rows].mean(1), self.phrases[rows[:, 0]]
        shown = self.frozen.projection(pooled), reduced.take(at).tokens
        [(devices, padded, active)] = in_rows(range(self.events), live=False)
        prompt = jax.tree.map(lambda a: a[padded], Prompt(np.stack(summaries), *retrieved, *shown))
        beams = jax.device_get(devices.map(self.search, self.weights, prompt, active))
        assert (beams.tokens[:, 0, -2] != self.stage.ids.eos).any(), "the search ended early"
        return beams

    def costs(self) -> list[ceiling.Cost]:
        settings, params, dtype = self.settings, self.params, self.work.dtype
        networks = self.stage.objective(Runtime()).networks  # whose products can be counted

        def find(params: Params, frozen: frames.Frozen, batch: Any) -> Any:
            read = networks.frames(frozen, batch.pooled, batch.targets.valid, batch.folds)
            read = read._replace(tokens=networks.reduce(params, read.features, batch.tokens))
            seen = batch.targets.seen[..., None]
            return networks.finder.apply({"params": params["finder"]}, read, seen)

        finding = product_flops(jax.make_jaxpr(find)(params, self.frozen, self.batch).jaxpr)
        text, retrieval = params["decoder"]["text"], settings.retrieval
        slots = 2 + settings.decoder.span_frames * settings.model.queries + retrieval.phrase_tokens
        prefixes = 2 * self.events * slots * ceiling.count(text["stack"])
        read = ceiling.bytes_of(params, dtype) - ceiling.bytes_of(text["embedding"], dtype)
        lengths = np.full(self.events, self.length)
        searching = ceiling.search(text, dtype, lengths, settings.decode.beams)
        return [ceiling.Cost(finding + prefixes, read), *searching]
