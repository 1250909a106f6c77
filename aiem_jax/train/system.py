"""What a system gives the run driver (`train/driver.py`), and what it gives `Captioner`."""

import abc
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
from etils import epath
from jax.sharding import Mesh

from aiem_jax import extensions
from aiem_jax.data.joined import require_joinable
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Dataset, Gathered, Images
from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.metrics.java import HOW_TO_INSTALL
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.train import logs, mesh, workdir
from aiem_jax.train.checkpoints import Checkpoints
from aiem_jax.train.idle_keys import warn_of_idle_keys
from aiem_jax.train.loop import Job, Loop
from aiem_jax.train.model_folder import Export, StoredAssets
from aiem_jax.train.stage import Stage
from aiem_jax.train.step import TrainStep
from aiem_jax.train.stopping import StopRequest
from aiem_jax.train.writers import named_writers

Values = Mapping[str, Any]  # by dotted config key
Captions = Mapping[str, Sequence[Event]]  # by video
log = logging.getLogger(__name__)


class Model(Protocol):
    """A loaded model. One that is offline also has `online = False`."""

    def events(self, video: Video, /) -> Iterator[Event]:
        """Each event, as soon as it is final."""

    def caption_features(
        self, paths: Iterable[files.PathLike], duration: float | None, /
    ) -> list[Event]:
        """The events of one video's feature files."""


class Prepared(NamedTuple):
    assets: StoredAssets
    # Digests of what is read, by the argument or key that gave it. A resumed run must have the
    # same, and a key that is here may change its value, since its content is compared instead.
    fingerprint: Mapping[str, str]
    references: Sequence[Captions] = ()  # what validation scores against


class Checkpoint(NamedTuple):
    name: str  # for the log, such as "step 400"
    params: Params
    validation: logs.Validation | None


class System(abc.ABC):
    """A way to find and word events. The class loads and exports; an instance trains one run.

    The driver calls the methods in the order in which they stand here, on every host.
    """

    # What a sweep may score in place of the whole system; see `measure`.
    parts: ClassVar[tuple[str, ...]] = ()
    reads_pixels: ClassVar[bool] = False  # whether data.store_tokens=false applies
    job: Any = None  # once prepared, the `Job` of a system that has one loop

    def __init__(
        self,
        settings: Settings,
        dataset: Dataset | Images,
        folder: epath.Path,
        scorer: Scorer,
        resumes: bool = False,
        part: str = "",
    ) -> None:
        self.settings = settings  # the driver replaces them as they are fitted
        self.dataset, self.folder, self.scorer, self.resumes = dataset, folder, scorer, resumes
        self.part = part  # one of `parts`, if no more is wanted

    def check(self, trains: bool) -> None:
        """Refuses at once what would fail later. `trains` is false for `aiem prepare`."""
        if isinstance(self.dataset, Dataset):
            require_joinable(self.settings, self.dataset.inputs)
        warn_of_idle_keys(self.settings, self.dataset)
        if not trains:
            return
        if not self.resumes:
            self.settings = self.settings.for_devices(jax.device_count())
        self.mesh_shape()
        named_writers(self.settings)
        extensions.require_registered(self.settings, trains)
        self.require_not_past(self.folder, "train.steps")

    def require_not_past(self, folder: epath.Path, key: str) -> None:
        """Of a loop's folder, and the key that holds its number of steps."""
        reached = max(Checkpoints(folder / workdir.CHECKPOINTS).steps(), default=0)
        if self.resumes and reached > (steps := self.settings.flat()[key]):
            raise AiemError(
                f"{folder} has reached step {reached}, and {key} is {steps}: raise it, "
                "or export an earlier checkpoint with `aiem export --step`"
            )

    def fit_before_encoding(self, items: Sequence[Item]) -> Values:
        """Values for keys declared with `fitted=True`, from the training videos and their events.

        Keys that the user has set (`settings.explicit`) keep their values. A run that resumes is
        not fitted again.
        """
        return {}

    def rehearse(self, blank: Gathered) -> None:  # noqa: B027
        """Calls `compile_step`, so that what these devices cannot run fails before any encoding.

        Every token of `blank` is zero, so nothing that follows from them may be stored.
        """

    def fit_after_encoding(self, data: Gathered) -> Values:
        """Like `fit_before_encoding`, for keys that do not change what the store holds."""
        return {}

    @abc.abstractmethod
    def prepare(self, data: Gathered) -> Prepared:
        """Makes the vocabulary and whatever else follows from the encoded videos."""

    def prepare_images(self, images: Images, trains: bool) -> Prepared:
        """In place of all from `fit_before_encoding` to `prepare`, for pretraining."""
        raise AiemError(f"system={self.settings.system} has no pretraining, and reads no --images")

    def train(self) -> None:
        """Trains and validates whatever is not finished. By default, that is `self.job`."""
        self.run_job(self.job)

    def measure(self) -> Mapping[str, float]:
        """In place of `train`: trains just what `self.part` needs, and scores that."""
        raise NotImplementedError

    def score_without_retrieval(self, params: Params) -> Mapping[str, float]:
        """On the validation videos, for sweeps."""
        raise AiemError(f"system={self.settings.system} cannot be scored without retrieval")

    def divided_sizes(self) -> tuple[Sequence[int], Sequence[int]]:
        """What `mesh.fsdp` must divide, and what `mesh.tensor` must, as far as is known yet."""
        return [], []

    def mesh_shape(self) -> mesh.Shape:
        return mesh.mesh_shape(self.settings, jax.device_count(), *self.divided_sizes())

    def make_mesh(self) -> Mesh:
        return mesh.make_mesh(self.mesh_shape())

    def compile_step(self, job: Job) -> None:
        """The loop's own compiling then finds the result in JAX's cache, if it took long."""
        devices, size = self.make_mesh(), job.settings.train.batch_size
        train_step = TrainStep(job.objective, job.settings, devices)
        [rows] = job.batches(Positions(range(1), size, mesh.local_slots(devices, size)))
        inputs = job.frozen(devices), mesh.place_batch(rows, devices, size)
        votes = StopRequest(devices).votes()
        train_step.compile(*inputs, votes, job.settings.seed)

    @property
    def last_stage(self) -> epath.Path:
        """The folder whose validations are those of the whole system."""
        return self.folder

    def run_job(self, job: Job, folder: epath.Path | None = None) -> Loop:
        """Trains one loop. A further one needs its own `folder`."""
        loop = Loop(job, self.make_mesh(), folder or self.folder)
        count = sum(array.size for array in jax.tree.leaves(loop.train_step.abstract.params))
        kind, shape = jax.devices()[0].device_kind, mesh.describe(self.mesh_shape())
        train = job.settings.train
        log.info("Training %.1fM parameters on %s, %s", count / 1e6, kind, shape)
        if train.rate_batch:
            log.info(
                "The batch is %d, at a learning rate of %.2g", train.batch_size, train.learning_rate
            )
        if "train.warmup_steps" in job.settings.explicit and train.warmup_steps > train.steps // 2:
            log.warning("The warm-up is cut to %d steps, half of the run", train.steps // 2)
        if job.validates and not self.scorer.has_meteor:
            log.warning("To choose the best checkpoint by SODA_c, %s.", HOW_TO_INSTALL)
        loop.run()
        return loop

    @classmethod
    def has_checkpoints(cls, folder: epath.Path, settings: Settings) -> bool:
        """Whether a run has anything to resume from. This and `checkpoint` suit `run_job`."""
        return bool(Checkpoints(folder / workdir.CHECKPOINTS).steps())

    @classmethod
    def checkpoint(cls, folder: epath.Path, assets: StoredAssets, step: str) -> Checkpoint:
        """`step` is "best", "latest" or a number. With no validation, the latest is the best."""
        checkpoints = Checkpoints(folder / workdir.CHECKPOINTS)
        if not (saved := checkpoints.steps()):
            raise AiemError(f"{folder} has no checkpoint yet")
        rows = {row["step"]: row for row in logs.read_rows(folder / logs.VALIDATION)}
        choices = {"best": logs.best_step(rows.values(), saved) or saved[-1], "latest": saved[-1]}
        choices |= {str(number): number for number in saved}
        if step not in choices:
            raise AiemError(
                f"{folder} has no checkpoint of step {step}: choose from {', '.join(choices)}"
            )
        number = choices[step]
        validation = logs.Validation.of(rows[number]) if number in rows else None
        return Checkpoint(f"step {number}", checkpoints.read_params(number), validation)

    @classmethod
    def exported_params(cls, assets: StoredAssets, params: Params) -> Params:
        """Those that were trained, with any frozen ones that an export needs too."""
        return params

    @classmethod
    def planned_stages(cls, settings: Settings, target_tokens: int) -> Sequence[Stage]:
        """For `aiem plan`: its training loops without any data, as large as they may get."""
        raise AiemError(f"system={settings.system} cannot be planned")

    @classmethod
    @abc.abstractmethod
    def load(cls, export: Export, phrases: files.PathLike | None, retrieve: bool) -> Model:
        """`phrases` replace the model's own, and `retrieve=False` runs it without any."""
