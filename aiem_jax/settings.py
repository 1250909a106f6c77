"""The config keys that systems share, typed. The defaults are the paper's fine-tuning recipe.

Config files and command-line overrides (`aiem_jax.config`) end up as one frozen `Settings`. A
system with keys of its own has a subclass that adds a section.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from aiem_jax.errors import AiemError
from aiem_jax.keys import (
    Invalidates,
    Key,
    flattened,
    from_dict,
    key,
    keys_of,
    nested,
    one_of,
    within,
)

PAPER_CLIP = "laion/CLIP-ViT-L-14-laion2B-s32B-b82K"
WHISPER = "openai/whisper-small"
NOTHING, SCORES, RESULT, CHECKPOINTS = Invalidates

# What a key can need. A key that is set while its need is not met is refused.
ONLINE = "system=online"
TIME_TOKENS = "model.head=time_tokens"
SPANS = "a model.head that scores spans"
QUERIES = "model.queries above 0"
RETRIEVAL = "retrieval.prefix_k or retrieval.fusion_k above 0"
PRETRAINED_DECODER = "decoder.name, and decoder.rank=0"
NAMING = "spans.most_labels above 0, and no writer.name"
WRITER = "writer.name, and a model.head that scores spans"

LEARNING_RATES = ("train.learning_rate", "writer.learning_rate")


@dataclass(frozen=True)
class Vision:
    """The frozen ViT. Runs on feature files do not use it."""

    pretraining: ClassVar = "simulated"

    name: str = key(PAPER_CLIP, pretraining="captions")  # a Hugging Face name or a folder
    # the side of a frame in pixels, which must be a whole number of patches
    frame_size: int = within(154, 8, 1024)
    grid: int = within(3, 1, 8)  # grid x grid frames are tiled into one image
    # whether an image keeps a token for each patch, or one embedding
    tokens: str = one_of("patches", "pooled", pretraining="captions")


@dataclass(frozen=True)
class Speech:
    """The speech stream. Runs without --speech do not use it."""

    needs: ClassVar = SPANS

    # the text model whose token embeddings stand for the spoken words
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    tokens: int = within(128, 0, 1024)  # the most tokens of a span's words that the decoder reads
    # It also reads the words of so many seconds before the span, since people announce a step
    lead_seconds: float = within(4.0, 0, 600)
    # The Whisper model that transcribes. Training with --speech whisper:NAME sets it
    model: str = key(WHISPER, fitted=True, invalidates=SCORES)
    language: str = key("", invalidates=SCORES)  # a code such as de; "" lets Whisper detect it


@dataclass(frozen=True)
class Time:
    """How a video is cut into segments, and how times become tokens."""

    pretraining: ClassVar = "simulated"

    # In `video`, times are shares of a known duration. In `stream`, they count back from now
    format: str = one_of("video", "stream")
    # false is the global model, with one target for the whole video
    online: bool = key(True, needs=TIME_TOKENS)
    # the evenly spaced frames of a segment; times are only as fine as these
    frames_per_segment: int = within(9, 1, 256, fitted=True)
    # the segments of a whole video, or of a stream's training crop
    segments: int = within(16, 1, 1024, fitted=True)
    # the time tokens over a video's duration, or a stream's coarse ones before its window
    bins: int = within(32, 2, 4096, needs=TIME_TOKENS)
    # the length of a stream's segments
    segment_seconds: float = within(2.0, 0.1, 2048, fitted=True)
    # the segments that a live model looks back over, in which starts are timed to the frame
    window: int = within(16, 1, 1024, fitted=True)
    # whether a stream's window and crop are fitted to the training events
    fit_window: bool = key(True, needs=ONLINE)
    # a stream's frame rate is fitted so that the median event has about this many frames
    frames_an_event: int = within(16, 1, 1024, needs=ONLINE)
    # the longest event in a stream
    horizon_seconds: float = within(900.0, 1, 604_800, fitted=True, needs=TIME_TOKENS)

    @property
    def frame_seconds(self) -> float:
        return self.segment_seconds / self.frames_per_segment

    @property
    def window_frames(self) -> int:
        return self.window * self.frames_per_segment

    def seconds_a_segment(self, duration: float) -> float:
        return self.segment_seconds if self.format == "stream" else duration / self.segments


@dataclass(frozen=True)
class Model:
    """The streams, the token reducer, the segment transformer and the head."""

    pretraining: ClassVar = "captions"
    needs: ClassVar = ONLINE

    # How events are timed: time_tokens (the paper), spans, or a head from `register_part`
    head: str = "time_tokens"
    # What is read beside the ViT, with commas between: motion, or streams from `register_part`
    streams: str = key("", needs=SPANS)
    width: int = within(512, 8)  # the width of each token
    heads: int = within(8, 1)  # the attention heads of each block
    mlp_width: int = within(2816, 8)  # the width of each block's hidden layer
    # the tokens that a segment is reduced to; 0 reduces each image by a linear map
    queries: int = within(64, 0)
    # the layers that turn a segment's image tokens into its queries
    reducer_layers: int = within(8, 0, needs=QUERIES)
    segment_layers: int = within(8, 0)  # the layers in which a segment looks back at earlier ones
    dropout: float = within(0.0, 0, 0.9)  # the dropout rate inside the blocks
    input_dropout: float = within(0.0, 0, 0.9)  # the dropout rate of the frozen visual tokens
    module: str = ""  # a name from `register_module`; "" is the system's own

    @property
    def stream_names(self) -> list[str]:
        return self.streams.replace(",", " ").split()


@dataclass(frozen=True)
class Decoder:
    """The text decoder."""

    pretraining: ClassVar = "captions"
    some_stages: ClassVar = True

    # The text tower or language model to start from; "" for a fresh one of the model's width
    name: str = key(PAPER_CLIP, needs=ONLINE)
    # the number of layers; a pretrained decoder keeps its first ones
    layers: int = within(12, 1, needs=ONLINE)
    # The pretrained weights learn at this share of train.learning_rate
    rate_share: float = within(1.0, 0, 1, invalidates=RESULT, needs=PRETRAINED_DECODER)
    # Above 0, the pretrained weights stay frozen, and adapters of this rank learn
    rank: int = within(0, 0, 256, pretraining="", needs=SPANS)
    # the evenly spread frames of a span whose tokens it reads
    span_frames: int = within(0, 0, 64, pretraining="", needs=SPANS)
    # a decoder from `register_part`; "" is the built-in one
    module: str = key("", pretraining="", needs=SPANS)
    vocabulary_size: int = within(4096, 256)  # the most tokens that a fresh decoder learns
    # the longest target of a segment; events past it are dropped whole
    max_tokens: int = within(128, 5, 4096, pretraining="")


@dataclass(frozen=True)
class Retrieval:
    """The phrase table and how phrases enter the model."""

    needs: ClassVar = RETRIEVAL

    embedder: str = PAPER_CLIP  # the text model that embeds the phrases
    table: str = ""  # a folder from `aiem phrases`; "" makes one from the training captions
    # the most phrases in a table made from the training captions
    max_phrases: int = within(30_000, 1)
    # the share of the table that is kept, drawn at random by the seed
    share: float = within(1.0, 1e-6, 1)
    prefix_k: int = within(1, 0, 16, needs=ONLINE)  # phrases in the decoder's prefix
    # phrases averaged into one token beside the visual ones
    fusion_k: int = within(10, 0, 1000, needs=ONLINE)
    phrase_tokens: int = within(5, 1, 64)  # the most tokens that a phrase adds to the prefix
    # the share of training examples that get phrases (mixed training)
    chance: float = within(0.5, 0, 1, needs=ONLINE)
    folds: int = within(5, 2, 100)  # the cross-validation folds of the map from features to phrases

    @property
    def k(self) -> int:
        return max(self.prefix_k, self.fusion_k)


@dataclass(frozen=True)
class Data:
    """How examples are stored and read."""

    # Where prepared data is kept; "" is WORKDIR/store. Runs can share one
    store: str = key("", invalidates=NOTHING, shared="store")
    store_tokens: bool = key(True, needs=TIME_TOKENS)  # False runs the ViT inside each step instead
    repeats: tuple[int, ...] = ()  # passes over each training file in an epoch; () is one each
    # Without --val, this share of the training videos validates. 0 trains on all that --train has
    hold_out: float = within(0.15, 0, 0.5)
    # A stream's training crops play up to this many times faster or slower
    speed_change: float = within(1.0, 1, 4, pretraining="simulated", needs=ONLINE)
    # the rate of feature files that have no annotated duration
    features_per_second: float = within(0.0, 0)
    feature_rows: str = one_of("auto", "first", "second")  # the axis of feature arrays that is time
    # Keep stored tokens in the devices' memory; auto does on accelerators, where they fit
    on_devices: str = one_of("auto", "always", "never", invalidates=NOTHING, needs=ONLINE)
    readers: int = within(8, 1, 256, invalidates=NOTHING)  # threads that read a batch


@dataclass(frozen=True)
class Pretrain:
    """Training on captioned images, in place of videos."""

    pretraining: ClassVar = "captions"
    needs: ClassVar = ONLINE

    # the pretraining stage, which reads --images
    stage: str = one_of("none", "captions", "simulated")
    fewest_images: int = within(3, 1, 12)  # the fewest images in a simulated video
    most_images: int = within(5, 1, 12)  # the most images in a simulated video
    caption_tokens: int = within(64, 1, 256)  # a longer caption is not used
    views: int = within(8, 1, 256)  # the augmented frames that are stored of each image


@dataclass(frozen=True)
class Start:
    """The weights that training starts from."""

    needs: ClassVar = ONLINE

    model: str = ""  # a finished run or an exported folder
    parts: str = one_of("all", "decoder")  # `decoder` takes only the text transformer


@dataclass(frozen=True)
class Train:
    """The optimiser is AdamW."""

    invalidates: ClassVar = RESULT

    steps: int = within(20_000, 1, fitted=True)  # updates of the weights
    # the videos in a step, over all hosts
    batch_size: int = within(16, 1, invalidates=CHECKPOINTS, fitted=True)
    # The batch that the learning rates suit. Above 0, the batch grows until it divides among the
    # devices, and the rates follow its square root
    rate_batch: int = within(0, 0, invalidates=CHECKPOINTS, fitted=True)
    accumulate: int = within(1, 1, invalidates=NOTHING)  # a batch is taken in this many parts
    learning_rate: float = within(1e-4, 0, fitted=True)  # the learning rate at its peak
    # the steps in which the rate rises, and at most half of the run
    warmup_steps: int = within(5000, 0)
    schedule: str = one_of("cosine", "linear")  # how the rate falls to 0 after the warm-up
    weight_decay: float = within(1e-5, 0)  # the decay of weights with two or more axes
    clip_norm: float = within(1.0, 1e-6)  # the largest norm of all gradients together
    # a name from `register_loss`; "" is the system's own
    loss: str = key("", invalidates=CHECKPOINTS)
    # Where metrics also go, with commas between: wandb, or any from `register_writer`
    writers: str = key("", invalidates=NOTHING)
    log_every: int = within(50, 1, invalidates=NOTHING)  # the steps between logs
    checkpoint_every: int = within(1000, 1, invalidates=NOTHING)  # the steps between checkpoints
    # the steps between validations; the last step is validated too
    validate_every: int = within(2000, 1, some_stages=True)
    # how many of the latest are kept, besides the best
    keep_checkpoints: int = within(2, 1, invalidates=NOTHING)
    # Traces five steps from here to WORKDIR/tensorboard
    profile_step: int = within(0, 0, invalidates=NOTHING)


@dataclass(frozen=True)
class Mesh:
    """How the devices are divided. The three axes multiply to their number."""

    invalidates: ClassVar = NOTHING

    data: int = within(-1, -1)  # splits the batch; -1 takes the devices that the other two leave
    fsdp: int = within(1, 1)  # splits the weights and the batch
    # splits heads and MLPs; -1 takes the devices that the batch is too small for
    tensor: int = within(1, -1)
    # A phrase table with more rows is split over all devices
    shard_phrases_above: int = within(100_000, 0, needs=TIME_TOKENS)


@dataclass(frozen=True)
class Compute:
    """How the arithmetic is done."""

    invalidates: ClassVar = NOTHING

    # the number type; auto is bfloat16 on devices that have instructions for it
    dtype: str = one_of("auto", "float32", "bfloat16")
    # the attention kernel; auto chooses by device
    attention: str = one_of("auto", "plain", "cudnn", "splash")
    remat: bool = False  # recompute each block in the backward pass, to save memory


@dataclass(frozen=True)
class Decode:
    """How events are searched for and chosen."""

    invalidates: ClassVar = SCORES

    beams: int = within(6, 1, 64)  # the width of the beam search
    # A beam's log-probability is divided by its length to this power; 0 favours short ones
    length_penalty: float = within(1.0, 0, 2, needs=ONLINE)
    # take events from every beam, not only the best
    pool_beams: bool = key(True, fitted=True, needs=TIME_TOKENS)
    # An event that overlaps a kept one by more is dropped: by tIoU, or for scored spans by the
    # share of the shorter one
    nms: float = within(0.7, 0, 1, fitted=True, needs=ONLINE)
    # Add up the segments' probabilities until they pass the threshold
    accumulate: bool = key(False, fitted=True, needs=TIME_TOKENS)
    # A start is no later than this quantile of the model's belief about it; 1 keeps the beam's
    start_quantile: float = within(1.0, 0, 1, fitted=True, needs=TIME_TOKENS)
    # Higher says more: an event needs a probability or score above 1 minus this
    silence: float = within(0.5, 0, 1, fitted=True, needs=ONLINE)
    # Above 0, events come at most so many seconds after their end, which is sooner than in training
    delay_seconds: float = within(0.0, 0, 86400, needs=SPANS)
    # The share of a span's score that comes from how usual its place and length are in training
    prior: float = within(0.0, 0, 1, fitted=True, needs=SPANS)
    # Events are the runs of frames that are given the same label, in place of the scored spans
    naming: bool = key(False, fitted=True, needs=NAMING)
    # In naming a frame, the share of the vote that the ViT has beside the other streams
    appearance: float = within(0.3, 0, 1, fitted=True, needs=NAMING)
    # The logit of an event's score is multiplied by this. It does not change which events are given
    score_slope: float = within(1.0, 0.01, 100, fitted=True, needs=ONLINE)
    # This is then added to the logit, so that the score is the chance that the event is right
    score_shift: float = within(0.0, -100, 100, fitted=True, needs=ONLINE)


@dataclass(frozen=True)
class Settings:
    """A checked and frozen config. Keys are attributes, as in `settings.train.steps`."""

    # the seed of the weights, the data's order, dropout and sampling
    seed: int = within(0, 0, 2**31 - 1)
    system: str = ""  # which kind of model is trained
    vision: Vision = Vision()
    speech: Speech = Speech()
    time: Time = Time()
    model: Model = Model()
    decoder: Decoder = Decoder()
    retrieval: Retrieval = Retrieval()
    data: Data = Data()
    pretrain: Pretrain = Pretrain()
    start: Start = Start()
    train: Train = Train()
    mesh: Mesh = Mesh()
    compute: Compute = Compute()
    decode: Decode = Decode()
    # Where the values came from: the preset, and the keys that the user has set over it.
    preset: str | None = dataclasses.field(default="", compare=False)  # None where it is not known
    explicit: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    def __post_init__(self) -> None:
        for name, described in keys_of(self):
            if described.problem:
                raise AiemError(f"{name} is {described.problem}")
        for broken, message in self._conflicts():
            if broken:
                raise AiemError(message)

    def _conflicts(self) -> list[tuple[bool, str]]:
        time, model, streams = self.time, self.model, self.time.format == "stream"
        pretrain, frames = self.pretrain, time.segments * time.frames_per_segment
        return [
            (
                time.frames_per_segment % self.vision.grid**2 != 0,
                "time.frames_per_segment must be a multiple of vision.grid squared",
            ),
            (streams and not time.online, "time.online=false needs time.format=video"),
            (model.width % model.heads != 0, "model.width must be a multiple of model.heads"),
            (
                model.queries == 0 and self.vision.tokens != "pooled",
                "model.queries=0 needs vision.tokens=pooled",
            ),
            (
                self.data.speed_change > 1 and not (streams and self.vision.grid == 1),
                "data.speed_change needs time.format=stream and vision.grid=1",
            ),
            (
                streams
                and model.head == "time_tokens"
                and time.horizon_seconds <= time.window * time.segment_seconds,
                "time.horizon_seconds must be more than time.window x time.segment_seconds",
            ),
            (
                self.train.batch_size % self.train.accumulate != 0,
                "train.batch_size must be a multiple of train.accumulate",
            ),
            (any(count < 1 for count in self.data.repeats), "data.repeats must be at least 1 each"),
            (
                pretrain.fewest_images > pretrain.most_images,
                "pretrain.fewest_images must be at most pretrain.most_images",
            ),
            (
                pretrain.stage == "simulated" and frames < 2 * pretrain.most_images,
                "time.segments x time.frames_per_segment must be at least twice "
                "pretrain.most_images, so that each image is shown for two frames",
            ),
        ]

    def unmet_needs(self) -> set[str]:
        """The needs of the keys whose parts are not in use."""
        return set()

    def papers_model(self) -> dict[str, Any]:
        """The values that turn this into the paper's model of the same size, if it is another."""
        return {}

    @property
    def scores_spans(self) -> bool:
        """Whether a head finds the spans before they are described."""
        return False

    @property
    def rows_are_shares(self) -> bool:
        """Whether feature files are cut into equal shares of a whole video."""
        return False

    @property
    def images_per_segment(self) -> int:
        return self.time.frames_per_segment // self.vision.grid**2

    @property
    def segment_tokens(self) -> int:
        """In the segment transformer: the visual ones, and one for the fused phrases."""
        return (self.model.queries or self.images_per_segment) + (self.retrieval.fusion_k > 0)

    @property
    def image_size(self) -> int:
        return self.vision.frame_size * self.vision.grid

    def fits_retrieval_map(self, from_features: bool) -> bool:
        """Whether phrases are retrieved, and vision and text have no space in common."""
        return self.retrieval.k > 0 and (
            from_features or self.retrieval.embedder != self.vision.name
        )

    def for_features(self) -> Self:
        """With what reading feature files implies."""
        return self._with({"vision.grid": 1, "vision.tokens": "pooled"})

    def for_devices(self, count: int) -> Self:
        """With a batch that divides among so many devices, and learning rates that suit it."""
        train = self.train
        if not train.rate_batch:
            return self
        multiple = max(1, count // max(1, self.mesh.tensor)) * train.accumulate
        grown = self.fit({"train.batch_size": train.batch_size + -train.batch_size % multiple})
        batch = grown.train.batch_size
        factor = math.sqrt(batch / train.rate_batch)
        rates = {key: value for key, value in self.flat().items() if key in LEARNING_RATES}
        scaled = {key: rate * factor for key, rate in rates.items()}
        return grown.fit({**scaled, "train.rate_batch": batch})

    def for_export(self) -> Self:
        """Without what only suited the machine that trained."""
        keys = self.described().items()
        return self._with({name: key.default for name, key in keys if key.invalidates == NOTHING})

    def for_stage(self) -> Self:
        """With what `pretrain.stage` implies, so that any preset's model can be pretrained."""
        if self.pretrain.stage == "none":
            return self
        # Phrases come from the captions of videos, so retrieval begins with fine-tuning.
        retrieval = Retrieval(prefix_k=0, fusion_k=0, chance=0.0)
        changes = self.papers_model() | flattened({"retrieval": dataclasses.asdict(retrieval)})
        if self.pretrain.stage == "captions":  # an image is a video of one frame and one event
            changes["time"] = dataclasses.asdict(Time(segments=1, frames_per_segment=1))
            changes |= {"vision.grid": 1, "vision.frame_size": self.image_size}
            changes |= {"model.segment_layers": 0, "data.speed_change": 1.0}
            changes |= {"pretrain.fewest_images": 1, "pretrain.most_images": 1}
        elif self.vision.grid > 1:  # a grid mixes images, so its tokens cannot be stored
            changes["data.store_tokens"] = False
        return self._with(changes)

    def described(self) -> dict[str, Key]:
        """Each key's value and traits, by dotted name."""
        return dict(keys_of(self))

    def flat(self) -> dict[str, Any]:
        """Values by dotted key."""
        return {name: key.value for name, key in keys_of(self)}

    def override(self, values: Mapping[str, Any]) -> Self:
        """A copy with other values for some dotted keys, which then count as set by the user."""
        return self._with({**values, "explicit": sorted({*self.explicit, *values})})

    def fit(self, values: Mapping[str, Any]) -> Self:
        """A copy with values that the data decided. Keys that the user has set keep theirs."""
        keys = self.described()
        if undeclared := [name for name in values if not keys[name].fitted]:
            raise ValueError(f"these keys are not declared with fitted=True: {undeclared}")
        return self._with({name: values[name] for name in values if name not in self.explicit})

    def _with(self, values: Mapping[str, Any]) -> Self:
        flat = flattened(dataclasses.asdict(self)) | flattened(values)
        return from_dict(type(self), nested(flat))
