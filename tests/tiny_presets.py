"""Every online preset, with its own parts and losses, at a size that tests can train."""

import functools

from aiem_jax import Dataset, Inputs, load_settings
from aiem_jax.config import preset_names
from aiem_jax.data.prepare import Images
from tests.tiny_data import flags, train_command, write_dataset
from tests.tiny_images import write_folder

ONLINE = [name for name in preset_names() if load_settings(name).system == "online"]
# No key is raised, so a part that a preset lacks stays out.
AT_MOST = {
    "model.width": 16,
    "model.heads": 2,
    "model.mlp_width": 16,
    "model.queries": 2,
    "model.reducer_layers": 1,
    "model.segment_layers": 1,
    "decoder.layers": 1,
    "decoder.rank": 2,
    "decoder.max_tokens": 64,
    "retrieval.fusion_k": 3,
    "retrieval.folds": 2,
    "spans.width": 8,
    "spans.layers": 2,
    "spans.span_width": 8,
    "spans.sentences": 2,
    "writer.rank": 2,
    "decode.beams": 2,
    "data.readers": 1,
    "vision.grid": 2,
    "time.frames_per_segment": 4,
    "time.segments": 10,
}
SCHEDULE = {
    "train.batch_size": 8,
    "train.steps": 4,
    "train.warmup_steps": 2,
    "train.log_every": 1,
    "train.checkpoint_every": 2,
    "train.validate_every": 4,
    "writer.steps": 4,
}
# These differ from another preset only in what is set here, so that one stands for them.
ALIKE = {"activitynet": "youcook2", "vitt": "youcook2", "demo": "small"}
DISTINCT = [name for name in ONLINE if name not in ALIKE]


class TinyPresets:
    def __init__(self, folder, towers, writer):
        self.folder, self.towers, self.writer = folder, towers, writer

    @functools.cached_property
    def data(self):
        write_folder(self.folder / "photos")
        return write_dataset(self.folder)

    def values(self, preset):
        settings = load_settings(preset)
        given, keys = settings.flat(), settings.described()
        values = {key: min(given[key], most) for key, most in AT_MOST.items()} | SCHEDULE
        if settings.scores_spans:  # these are fitted to the data
            del values["time.frames_per_segment"], values["time.segments"]
        values["vision.frame_size"] = 16 // values["vision.grid"]
        for key in ("vision.name", "retrieval.embedder", "decoder.name", "writer.name"):
            values[key] = given[key] and self._stand_in(given[key])
        unmet = settings.unmet_needs()
        return {key: value for key, value in values.items() if keys[key].needs not in unmet}

    def _stand_in(self, name):
        families = {"clip": "clip", "siglip": "siglip", "dinov2": "dinov2"}
        families |= {"minilm": "bert", "smollm": "llama", "smolvlm": "writer"}
        [family] = (families[word] for word in families if word in name.lower())
        return self.writer if family == "writer" else self.towers[family]

    def settings(self, preset, changes=None):
        return load_settings(preset, self.values(preset) | (changes or {}))

    def dataset(self, preset):
        if pretrains(preset):
            return Images([str(self.data / "photos")])
        files = [str(self.data / "train.json")], [str(self.data / "val.json")]
        return Dataset(Inputs(str(self.data / "videos")), *files)

    def command(self, preset, workdir, changes=None, val=True):
        """The words after `aiem`."""
        values = self.values(preset) | (changes or {})
        if not pretrains(preset):
            return train_command(self.data, workdir, values | {"data.hold_out": 0}, preset, val=val)
        places = f"--workdir={workdir}", f"--images={self.data / 'photos'}"
        return ["train", f"--config={preset}", *places, *flags(values)]


def pretrains(preset):
    return load_settings(preset).pretrain.stage != "none"
