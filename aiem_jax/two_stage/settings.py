"""The keys below `two_stage`. The defaults are the paper's, where it gives them.

A stage takes `step_share` x `train.steps` steps, at `rate_share` x `train.learning_rate`.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from aiem_jax.errors import AiemError
from aiem_jax.keys import key, one_of, within
from aiem_jax.settings import NOTHING, RESULT, SCORES, Settings

FEATURE_SETS = ("basic", "object", "semantic", "segment")
CONTEXTS = ("location", "local", "global", "uni", "bi", "sentence")


@dataclass(frozen=True)
class StageKeys:
    some_stages: ClassVar = True


@dataclass(frozen=True)
class Concepts(StageKeys):
    """The predictor of frequent nouns and verbs, which gives the semantic set."""

    count: int = within(1106, 1, 100_000)  # the most frequent ones are kept
    instances: int = within(20, 1, 1024)  # segments of an event that are max-pooled
    width: int = within(1024, 8)  # of its hidden state
    step_share: float = within(0.2, 1e-6, 100)  # of train.steps
    rate_share: float = within(1.0, 0)  # of train.learning_rate


@dataclass(frozen=True)
class Context(StageKeys):
    """The concept-trained LSTM, whose states are the segment-level context."""

    width: int = within(1024, 8)  # of its hidden state
    step_share: float = within(0.1, 1e-6, 100)  # of train.steps
    rate_share: float = within(1.0, 0)  # of train.learning_rate


@dataclass(frozen=True)
class Ranking(StageKeys):
    """The model that scores sliding windows."""

    width: int = within(512, 8)  # of its hidden state
    windows: int = within(256, 2, 65_536)  # of each video in a training step
    candidates: int = within(80, 1, 1024)  # the best windows, which the pointer picks from
    nms: float = within(0.8, 0, 1)  # among the candidates
    step_share: float = within(0.1, 1e-6, 100)  # of train.steps
    rate_share: float = within(1.0, 0)  # of train.learning_rate


@dataclass(frozen=True)
class Pointer(StageKeys):
    """The network that picks one candidate after another (ESGN)."""

    width: int = within(512, 8)  # of its hidden state
    most_events: int = within(32, 1, 1024, fitted=True)  # that it picks in a video
    step_share: float = within(0.1, 1e-6, 100)  # of train.steps
    rate_share: float = within(1.0, 0)  # of train.learning_rate


@dataclass(frozen=True)
class Captioner(StageKeys):
    """What all captioners share. Cross-entropy training takes `train.steps` steps."""

    width: int = within(1024, 8)  # the LSTM of an intra-event model
    inter_width: int = within(512, 8)  # the LSTMs of an inter-event model
    embedding: int = within(512, 8)  # the width of a word
    attended: int = within(32, 1, 1024)  # segments of an event, evenly spread
    neighbours: int = within(8, 1, 256)  # events on each side that event context reaches


@dataclass(frozen=True)
class Reinforce(StageKeys):
    """Self-critical training on true events, and then with predicted proposals too."""

    meteor: float = within(10.0, 0)  # the rewards' weights; METEOR is from 0 to 1, CIDEr to 10
    cider: float = within(1.0, 0)  # the weight of the CIDEr reward
    step_share: float = within(0.2, 0, 100)  # 0 leaves the stage out
    augmented_share: float = within(0.2, 0, 100)  # the same, for the stage with proposals
    rate_share: float = within(0.1, 0)  # of train.learning_rate
    tiou: float = within(0.3, 0, 1)  # a proposal above this takes its best match's caption


@dataclass(frozen=True)
class Proposals:
    invalidates: ClassVar = SCORES

    method: str = one_of("fusion", "ranking", "pointer")  # which network chooses, or both
    k: int = within(10, 1, 1024)  # fusion: Algorithm 1 keeps this many at each step
    threshold: float = within(0.7, 0, 1)  # ranking: the score that a proposal needs


@dataclass(frozen=True)
class Rerank:
    """The factors' weights, beside 1 for a proposal's quality and 1 for a caption's concepts."""

    invalidates: ClassVar = SCORES

    keep: int = within(5, 1, 1024, fitted=True)  # proposals of a video
    describability: float = within(1.0, 0)  # how sure a captioner is of its sentence
    position: float = within(0.25, 0)  # how usual an event's place in the video is
    length: float = within(0.25, 0)  # how usual its length is
    unique_words: float = within(0.1, 0)  # of a caption


@dataclass(frozen=True)
class TwoStage:
    """A changed key trains the stages that it reaches anew, beside the old ones."""

    invalidates: ClassVar = RESULT

    # The ensemble, with commas between. Each is FEATURE_SETS and CONTEXTS, joined by +.
    captioners: str = key(
        "basic+segment+location+local,"
        "basic+object+semantic+segment+location+local,"
        "basic+semantic+segment+location+local+global",
        some_stages=True,
    )
    object_streams: str = ""  # names, with commas between; the other streams are the basic set
    split: str = one_of("official", "enlarged")  # enlarged trains on 80% of --val too
    # Where stages are kept; "" is WORKDIR/stages. Runs can share one
    stages: str = key("", invalidates=NOTHING, shared="stages")
    dropout: float = within(0.3, 0, 0.9)  # in each network but the pointer
    # A caption never repeats so many tokens in a row; 0 is off
    no_repeats: int = within(0, 0, 5, invalidates=SCORES)
    concepts: Concepts = Concepts()
    context: Context = Context()
    ranking: Ranking = Ranking()
    pointer: Pointer = Pointer()
    captioner: Captioner = Captioner()
    reinforce: Reinforce = Reinforce()
    proposals: Proposals = Proposals()
    rerank: Rerank = Rerank()

    def __post_init__(self) -> None:
        if not (self.reinforce.meteor or self.reinforce.cider):
            raise AiemError("two_stage.reinforce.meteor and .cider cannot both be 0")
        if len(set(self.ensemble)) < len(self.ensemble):
            raise AiemError("two_stage.captioners names the same captioner twice")

    @property
    def ensemble(self) -> list[tuple[str, ...]]:
        """Each captioner's switches, in a fixed order."""
        return [_switches(text) for text in self.captioners.split(",")]


@dataclass(frozen=True)
class TwoStageSettings(Settings):
    system: str = "two_stage"
    two_stage: TwoStage = field(default_factory=TwoStage)

    @property
    def rows_are_shares(self) -> bool:
        return True

    def unmet_needs(self) -> set[str]:
        """Every key that has a need belongs to the online captioner."""
        return {key.needs for key in self.described().values() if key.needs}

    def _conflicts(self) -> list[tuple[bool, str]]:
        return [
            *super()._conflicts(),
            (
                (self.time.format, self.vision.grid, self.vision.tokens) != ("stream", 1, "pooled"),
                "system=two_stage needs time.format=stream, vision.grid=1 and vision.tokens=pooled",
            ),
            (
                self.pretrain.stage != "none" or self.start.model != "",
                "system=two_stage has no pretraining, and cannot start from another model",
            ),
            (
                bool(self.train.loss or self.model.module),
                "system=two_stage trains several networks, and takes no train.loss or model.module",
            ),
        ]


def _switches(text: str) -> tuple[str, ...]:
    known, given = FEATURE_SETS + CONTEXTS, {word.strip() for word in text.split("+")}
    if not given <= set(known):
        problem = f"must be words from {', '.join(known)}, joined by +"
    elif not given & {"basic", "semantic", "segment"}:  # the object set may be empty
        problem = "needs basic, semantic or segment features"
    elif {"uni", "bi"} <= given:
        problem = "cannot be both uni and bi"
    elif "sentence" in given and not given & {"uni", "bi"}:
        problem = "needs uni or bi, since sentences go through the event encoder"
    else:
        return tuple(word for word in known if word in given)
    raise AiemError(f"two_stage.captioners: {text!r} {problem}")
