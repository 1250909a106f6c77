"""Runs stages in order, each on a `Loop` of its own, and keeps one log of them all."""

import json
import logging
from collections.abc import Sequence

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from aiem_jax.errors import AiemError
from aiem_jax.media.grids import chunks
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.platform import files, hosts
from aiem_jax.platform.progress import progress
from aiem_jax.train import logs
from aiem_jax.train.growing_file import GrowingFile
from aiem_jax.train.lock import locked
from aiem_jax.train.loop import Loop
from aiem_jax.two_stage.assets import MAKERS
from aiem_jax.two_stage.pipeline import Pipeline
from aiem_jax.two_stage.training.corpus import Corpus
from aiem_jax.two_stage.training.jobs import StageJob
from aiem_jax.two_stage.training.stages import Stage

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self, stages: Sequence[Stage], corpus: Corpus, scorer: Scorer, mesh: Mesh, run: epath.Path
    ) -> None:
        self.stages, self.corpus, self.scorer, self.mesh = stages, corpus, scorer, mesh
        self.metrics = run / logs.METRICS
        self.weights: dict[str, Params] = {}

    def run(self) -> dict[str, Params]:
        """Trains those that are not finished, and gives each network's last weights."""
        for number, stage in enumerate(self.stages):
            heading = f"Stage {number + 1} of {len(self.stages)} ({stage.label})"
            if hosts.from_first(stage.is_finished):
                log.info("%s is finished", heading)
            else:
                with locked(stage.folder):
                    for earlier in stage.after:
                        self._store_outputs(earlier)
                    self._train(number, heading)
            self.weights[stage.network] = stage.params()
        hosts.on_first(lambda: self._rewrite_log(len(self.stages)))
        return self.weights

    def _train(self, number: int, heading: str) -> None:
        stage = self.stages[number]
        job = StageJob(stage, self.corpus, self.weights, self.scorer)
        loop = Loop(job, self.mesh, stage.folder)
        count = sum(array.size for array in jax.tree.leaves(loop.train_step.abstract.params))
        log.info("%s: %d steps, %.2fM parameters", heading, job.settings.train.steps, count / 1e6)
        file = GrowingFile(
            self.metrics, hosts.from_first(lambda: self._rewrite_log(number + 1)).encode()
        )
        loop.logs.on_metrics = lambda row: file.write(self._line(number, row).encode())
        try:
            loop.run()
        except AiemError as error:
            raise (job.reward and job.reward.failure) or error from None
        finally:
            file.flush()
        hosts.on_first(stage.finish)

    def _line(self, number: int, row: logs.Row) -> str:
        """Steps count on through the stages."""
        before = sum(stage.settings.train.steps for stage in self.stages[:number])
        own = {"step": before + row["step"], "stage": self.stages[number].label}
        return json.dumps(row | own | {"stage_step": row["step"]}) + "\n"

    def _rewrite_log(self, count: int) -> str:
        """From the first stages' own logs, which lack the steps that will be taken again."""
        text = "".join(
            self._line(number, row)
            for number, stage in enumerate(self.stages[:count])
            for row in logs.read_rows(stage.folder / logs.METRICS)
        )
        files.write_text(self.metrics, text)
        return text

    def _store_outputs(self, stage: Stage) -> None:
        """A learned feature set or the candidates of each training video, for later stages."""
        if stage.switches:
            return
        pipeline = Pipeline(self.corpus.assets, {stage.network: self.weights[stage.network]})
        learned = {by: name for name, by in MAKERS.items()}.get(stage.kind)

        def outputs(names: Sequence[str]) -> list[np.ndarray]:
            videos = list(map(self.corpus.segments, names))
            if learned:
                return [video.sets[learned] for video in pipeline.with_sets(videos, [learned])]
            return [found.pack() for found in pipeline.candidates(videos)]

        mine = hosts.share(sorted({video.id for video in self.corpus.videos}))
        paths = {name: self.corpus.stored(stage.folder, name) for name in mine}
        missing = [name for name in mine if not paths[name].exists()]
        bar = progress(missing, f"storing {stage.kind}", "video", leave=False)
        for names in chunks(bar, pipeline.group_size):
            for name, output in zip(names, outputs(names), strict=True):
                files.save_array(paths[name], output)
        hosts.gather(None)  # each host reads the others' share too
