"""Training and exporting, for whichever system the settings or the run name."""

from contextlib import AbstractContextManager

from aiem_jax.data.prepare import Dataset, Images
from aiem_jax.platform.files import PathLike
from aiem_jax.settings import Settings
from aiem_jax.systems import registry
from aiem_jax.train.driver import Driver, Run
from aiem_jax.train.logs import Validation

driver = Driver(registry)


def train_model(
    settings: Settings, dataset: Dataset | Images, workdir: PathLike
) -> Validation | None:
    """`aiem train`: prepares what is missing, starts or resumes, and exports to WORKDIR/model.

    It gives the exported checkpoint's validation, if there was any. Progress goes to the logger
    `aiem_jax`, at the level INFO.
    """
    return driver.train(settings, dataset, workdir)


def export_run(workdir: PathLike, out: PathLike, step: str | int = "best") -> Validation | None:
    """`aiem export`: writes the "best", the "latest" or a numbered checkpoint as a model folder."""
    return driver.export(workdir, out, str(step))


def start_run(
    settings: Settings, dataset: Dataset | Images, workdir: PathLike
) -> AbstractContextManager[Run]:
    """Prepares the data for a loop of your own, and holds the folder while its block lasts."""
    return driver.started(settings, dataset, workdir)
