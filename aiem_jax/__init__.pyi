from aiem_jax.config import default_config as default_config
from aiem_jax.config import load_config as load_config
from aiem_jax.config import load_settings as load_settings
from aiem_jax.data.annotations import read_annotations as read_annotations
from aiem_jax.data.prepare import Dataset as Dataset
from aiem_jax.data.splits import Inputs as Inputs
from aiem_jax.data.toy_features import write_toy_dataset as write_toy_dataset
from aiem_jax.errors import AiemError as AiemError
from aiem_jax.events import Event as Event
from aiem_jax.extensions import MetricWriter as MetricWriter
from aiem_jax.extensions import register_loss as register_loss
from aiem_jax.extensions import register_module as register_module
from aiem_jax.extensions import register_writer as register_writer
from aiem_jax.metrics.scorer import Scorer as Scorer
from aiem_jax.nn.layers import Transformer as Transformer
from aiem_jax.nn.sharding import on_mesh as on_mesh
from aiem_jax.settings import Settings as Settings
from aiem_jax.systems.aiem.model import Aiem as Aiem
from aiem_jax.systems.aiem.model import Clip as Clip
from aiem_jax.systems.aiem.objective import Captioning as Captioning
from aiem_jax.systems.aiem.objective import Prediction as Prediction
from aiem_jax.systems.captioner import Captioner as Captioner
from aiem_jax.systems.runs import export_run as export_run
from aiem_jax.systems.runs import start_run as start_run
from aiem_jax.systems.runs import train_model as train_model
from aiem_jax.train.driver import Run as Run
from aiem_jax.train.logs import Validation as Validation
from aiem_jax.train.loop import Job as Job
from aiem_jax.train.mesh import make_mesh as make_mesh
from aiem_jax.train.mesh import shardings as shardings
from aiem_jax.train.step import Loss as Loss
from aiem_jax.train.step import make_optimizer as make_optimizer

__version__: str
PUBLIC: dict[str, dict[str, list[str]]]
