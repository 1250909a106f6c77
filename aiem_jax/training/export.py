"""From a run's checkpoint, saved on any mesh, to a self-contained model folder."""

import logging

from aiem_jax import files
from aiem_jax.data.assets import Assets
from aiem_jax.errors import AiemError
from aiem_jax.inference import model_folder
from aiem_jax.models import pretrained
from aiem_jax.models.weight_import import load_vit
from aiem_jax.training import logs, workdir
from aiem_jax.training.checkpoints import Checkpoints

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

    assets, vit = Assets.load(folder / workdir.ASSETS), None
    if not assets.reads.features:
        name = assets.settings.vision.name
        if pretrained.identity(name) != assets.reads.vit_identity:
            raise AiemError(
                f"the weights of {name} are no longer those that {folder} was trained on"
            )
        vit = load_vit(name, assets.settings.image_size)
    model_folder.save(files.absolute(out), assets, checkpoints.read_params(choices[step]), vit)
    log.info("Exported step %d to %s", choices[step], out)
    return choices[step]
