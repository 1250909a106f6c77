"""Scores a run's exported model on videos that had no part in training or tuning it."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.data.prepare import Gathered, gather
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.metrics import labels
from aiem_jax.metrics.blind import blind
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.metrics.scores import Scores
from aiem_jax.metrics.videos import Captions, line_up
from aiem_jax.settings import Settings
from aiem_jax.sweep.folds import Files, Split
from aiem_jax.sweep.inputs import readable_videos
from aiem_jax.systems import evaluation, registry
from aiem_jax.systems.encoded import CaptionsInBatches, stored_video
from aiem_jax.train import workdir

SCORED = "scored"  # the folder in a run for its predictions
PROTOCOL = "default"
ByVideo = dict[str, dict[str, list[float | None]]]  # a video's row of each of `Scores.measures`

log = logging.getLogger(__name__)


def training_files(split: Split, settings: Settings) -> Files:
    """A scored video may be among them under another name, so their contents are compared."""
    apart = split.training()
    entries = readable_videos([*split.candidates, *split.scored], split.dataset.inputs, settings)
    scored = {name for file in split.scored for name in file.ids if name in entries}
    contents = {entries[name].main_content for name in scored}
    copies = {name for name in entries.keys() - scored if entries[name].main_content in contents}
    if copies:
        log.warning("Copies of scored videos are left out of training: %s", some_of(sorted(copies)))
    return split.training(copies) if copies else apart


def gather_scored(split: Split, training: Files, trained: Gathered, run: epath.Path) -> Gathered:
    """Stores the scored videos, which become the `references`. All runs share that work."""
    settings = trained.tokens.settings.override({"data.hold_out": 0.0})
    # The training videos come too, since a few feature files may not show their layout.
    return gather(settings, split.subset(training, split.scored), run / SCORED)


def predict(run: epath.Path, scored: Gathered, retrieve: bool) -> dict[str, list[Event]]:
    """What `aiem evaluate` would give, but from the store. All hosts must call it."""
    export = registry.load_export(run / workdir.MODEL)
    settings = dataclasses.replace(export.assets.settings, compute=scored.tokens.settings.compute)
    export = export._replace(assets=dataclasses.replace(export.assets, settings=settings))
    model = registry.system_class(settings.system).load(export, None, retrieve)

    def caption(name: str) -> list[Event]:
        entry = scored.entries[name]
        if scored.reads.features:
            return model.caption_features(entry.files, entry.duration)
        with Video(entry.files[0]) as video:
            return list(model.events(video))

    work = evaluation.one_at_a_time(caption)
    if isinstance(model, CaptionsInBatches):
        stored = evaluation.one_at_a_time(lambda name: stored_video(scored, name))
        work = evaluation.in_batches(stored, model.caption_encoded)
    done, problems, _ = evaluation.share_out(names_in(scored.references), work)
    for problem in problems.values():  # these videos were all readable a while ago
        raise AiemError(problem)
    return evaluation.merge_captions(done)


def names_in(references: Sequence[Captions]) -> list[str]:
    return sorted({name for videos in references for name in videos})


def blind_predictions(trained: Gathered, scored: Gathered) -> dict[str, list[Event]]:
    events = [event for source in trained.sources for item in source for event in item.events]
    return blind(events, {n: scored.entries[n].duration for n in names_in(scored.references)})


def labels_repeat(trained: Gathered, scored: Gathered) -> bool:
    """It looks at the annotations alone, so that all rows agree."""
    training = {item.id: item.events for source in trained.sources for item in source}
    return labels.labels_repeat(training, scored.references)


def by_video(scorer: Scorer, predictions: Captions, references: Sequence[Captions]) -> ByVideo:
    scores, rows = scorer.score(predictions, references, PROTOCOL), {}
    names = [n for n in scores.measures if n != "cider" or evaluation.suits_cider(references)]
    for number, video in enumerate(line_up(predictions, references).videos):
        said = video.predictions or ()
        row = {name: scores.measures[name][number].tolist() for name in names}
        row |= {"proposals": [len(said)], "frame_accuracy": [math.nan], "edit": [math.nan]}
        if any(event.end > event.start for events in video.references for event in events):
            with contextlib.suppress(AiemError):  # too many events overlap to be labels
                own = labels.label_scores({"": said}, [{"": events} for events in video.references])
                row |= {"frame_accuracy": [own.frame_accuracy], "edit": [own.edit]}
        rows[video.id] = {name: [None if math.isnan(x) else x for x in row[name]] for name in row}
    return rows


def as_scores(rows: Mapping[str, Mapping[str, Any]], ids: Sequence[str]) -> Scores:
    """Of these videos, with the measures that all of them have."""
    measures = {}
    for name in rows[ids[0]]:
        if all(name in rows[id] for id in ids):
            measures[name] = np.full((len(ids), max(len(rows[id][name]) for id in ids)), np.nan)
            for number, id in enumerate(ids):  # folds may differ in their number of annotators
                measures[name][number, : len(rows[id][name])] = rows[id][name]
    return Scores(PROTOCOL, ids, measures, {}, [])


def overall(rows: ByVideo) -> dict[str, float]:
    averages = as_scores(rows, list(rows)).averages()
    return {name: float(value) for name, [value] in averages.items() if not math.isnan(value)}
