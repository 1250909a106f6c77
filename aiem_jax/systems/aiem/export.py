"""From a run's checkpoint, saved on any mesh, to a self-contained model folder."""

import logging

from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.weight_import import load_vit
from aiem_jax.data.reads import Reads
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.vit import VitSpec
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.train import logs, model_folder, workdir
from aiem_jax.train.checkpoints import Checkpoints

log = logging.getLogger(__name__)


def export(run: files.PathLike, out: files.PathLike, step: str = "best") -> int:
    """`step` is "best", "latest" or a number. A run with no validation has its latest as best."""
    folder = files.absolute(run)
    files.read_manifest(folder / workdir.RUN, workdir.FORMAT, workdir.VERSION)
    model_folder.require_replaceable(files.absolute(out))
    checkpoints = Checkpoints(folder / workdir.CHECKPOINTS)
    if not (saved := checkpoints.steps()):
        raise AiemError(f"{folder} has no checkpoint yet")
    choices = {
        "best": logs.best_step(logs.read_rows(folder / logs.VALIDATION), saved) or saved[-1],
        "latest": saved[-1],
        **{str(n): n for n in saved},
    }
    if step not in choices:
        raise AiemError(
            f"{folder} has no checkpoint of step {step}: choose from {', '.join(choices)}"
        )

    assets = Assets.load(folder / workdir.ASSETS)
    vit = frozen_vit(assets.settings, assets.reads, folder)
    model_folder.save(files.absolute(out), assets, checkpoints.read_params(choices[step]), vit)
    log.info("Exported step %d to %s", choices[step], out)
    return choices[step]


def frozen_vit(settings: Settings, reads: Reads, run: epath.Path) -> tuple[VitSpec, Params] | None:
    """The one that a run was trained on, unless it read feature files."""
    if reads.features:
        return None
    name = settings.vision.name
    if pretrained.identity(name) != reads.vit_identity:
        raise AiemError(f"the weights of {name} are no longer those that {run} was trained on")
    return load_vit(name, settings.image_size)
