"""The stages in their order. A stage's folder is named by all that shapes its weights.

So a changed key trains only the stages that it reaches, and runs share those they have in common.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from aiem_jax.migrations.manifests import stage_values
from aiem_jax.platform import files
from aiem_jax.settings import RESULT
from aiem_jax.train import logs, workdir
from aiem_jax.train.checkpoints import Checkpoints
from aiem_jax.two_stage.assets import MAKERS, Assets, Switches, captioner_name
from aiem_jax.two_stage.settings import TwoStageSettings

FORMAT, VERSION, DONE = "finished stage", 1, "stage.json"


@dataclass(frozen=True, eq=False)
class Stage:
    kind: str  # concepts, context, ranking, pointer, cross_entropy, reinforce or augmented
    settings: TwoStageSettings  # with its own steps and learning rate
    folder: epath.Path
    after: Sequence["Stage"]  # whose weights or outputs it needs
    switches: Switches = ()  # of a captioner

    @property
    def network(self) -> str:
        """The key of the weights that it trains."""
        return captioner_name(self.switches) or self.kind

    @property
    def label(self) -> str:
        return f"{self.kind} {'+'.join(self.switches)}".strip()

    def is_finished(self) -> bool:
        done = self.folder / DONE
        return done.exists() and bool(files.read_manifest(done, FORMAT, VERSION))

    def finish(self) -> None:
        files.write_manifest(self.folder / DONE, FORMAT, VERSION, {"stage": self.label})

    def params(self, step: str = "best") -> dict[str, Any]:
        """Of a finished stage: "best" by validation where there was any, or "latest"."""
        checkpoints, last = (
            Checkpoints(self.folder / workdir.CHECKPOINTS),
            self.settings.train.steps,
        )
        best = logs.best_step(logs.read_rows(self.folder / logs.VALIDATION), checkpoints.steps())
        return checkpoints.read_params(best if best and step == "best" else last)


def stages_folder(run: epath.Path, settings: TwoStageSettings) -> epath.Path:
    return files.absolute(settings.two_stage.stages or run / "stages")


def plan(assets: Assets, fingerprint: Mapping[str, str], run: epath.Path) -> list[Stage]:
    settings, own = assets.settings, assets.settings.two_stage
    root = stages_folder(run, settings)
    stages: dict[str, Stage] = {}

    def add(
        kind: str,
        shares: tuple[float, float],
        shape: Any,
        after: Sequence[Stage] = (),
        switches: Switches = (),
    ) -> Stage:
        steps = max(1, round(shares[0] * settings.train.steps))
        rate = shares[1] * settings.train.learning_rate
        warmup = min(settings.train.warmup_steps, steps // 2)
        paced = settings.override(
            {"train.steps": steps, "train.learning_rate": rate, "train.warmup_steps": warmup}
        )
        parents = [stage.folder.name for stage in after]
        folder, former = (
            root / f"{kind}-{files.digest(fingerprint, common, shape, parents, switches)[:12]}"
            for common in (_common(paced, fingerprint), stage_values(paced.flat()))
        )
        stage = Stage(kind, paced, former if former.exists() else folder, after, switches)
        stages[stage.label] = stage
        return stage

    for kind in ("concepts", "context", "ranking", "pointer"):
        keys = getattr(own, kind)
        shape = [dataclasses.asdict(keys), assets.facts.concepts if kind in MAKERS.values() else ()]
        after = [stages["ranking"]] if kind == "pointer" else []
        add(kind, (keys.step_share, keys.rate_share), shape, after)

    sizes = [dataclasses.asdict(own.captioner), assets.vocabulary.json, settings.decoder.max_tokens]
    choice = min(settings.train.validate_every, settings.train.steps)
    keys = own.reinforce
    reward = [keys.meteor, keys.cider]
    for switches in own.ensemble:
        learned = [stages[MAKERS[name]] for name in switches if name in MAKERS]
        last = add("cross_entropy", (1, 1), [sizes, choice], learned, switches)
        if keys.step_share:
            shares = keys.step_share, keys.rate_share
            last = add("reinforce", shares, reward, [*learned, last], switches)
        if keys.augmented_share:
            shares, after = (keys.augmented_share, keys.rate_share), [*learned, last]
            add("augmented", shares, [reward, keys.tiou], [*after, stages["ranking"]], switches)
    return list(stages.values())


def _common(settings: TwoStageSettings, fingerprint: Mapping[str, str]) -> dict[str, Any]:
    """The keys that shape every stage. Defaults are left out, so that a new key renames nothing."""
    return {
        name: key.value
        for name, key in settings.described().items()
        if key.invalidates >= RESULT and key.value != key.default
        if not (key.some_stages or name in fingerprint)
    }


def leading_to(stages: Sequence[Stage], networks: Iterable[str]) -> list[Stage]:
    """Those that these networks cannot do without, in order."""
    names = set(networks)
    wanted = {stage for stage in stages if stage.network in names}
    for stage in reversed(stages):
        if stage in wanted:
            wanted.update(stage.after)
    return [stage for stage in stages if stage in wanted]
