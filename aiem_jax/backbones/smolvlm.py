"""SmolVLM2: the ViT of SigLIP, a pixel shuffle, and a Llama decoder that was taught to chat."""

from collections.abc import Iterable
from datetime import timedelta

import flax.linen as nn

from aiem_jax.backbones import hub, llama, siglip
from aiem_jax.backbones.backbone import Backbone, Config
from aiem_jax.backbones.clip import vision_trunk
from aiem_jax.backbones.tensors import Tensors
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.vision_language import VisionLanguageSpec
from aiem_jax.nn.vit import Vit, VitSpec

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
LARGE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"

_VISION = siglip.DEFAULTS | {"hidden_size": 1152, "num_attention_heads": 16}
_VISION |= {"patch_size": 32, "image_size": 224}
_COUNTS = dict(enumerate(["one", "two", "three", "four", "five", "six", "seven", "eight"], 1))


class SmolVlmBackbone(Backbone):
    family = "smolvlm"

    def vision_spec(self, config: Config) -> VitSpec:
        tower = _VISION | config["vision_config"]
        shape = tower["patch_size"], tower["image_size"], tower["hidden_size"]
        return VitSpec(self.family, self.stack_spec(tower), *shape)

    def vision_module(self, spec: VitSpec, runtime: Runtime) -> nn.Module:
        return Vit(spec, runtime, first_norm=False, pooling="mean")

    def vision_params(self, tensors: Tensors, spec: VitSpec) -> Params:
        return vision_trunk(tensors, spec, class_tokens=0, prefix="model.vision_model")

    def writer_spec(self, config: Config) -> VisionLanguageSpec:
        text = config["text_config"]
        decoder = llama.stack_spec(self, text)
        vit, shuffle = self.vision_spec(config), config.get("scale_factor", 2)
        if (side := vit.image_size // vit.patch_size) % shuffle:
            raise AiemError(f"its scale_factor, {shuffle}, must divide its {side} patches a side")
        return VisionLanguageSpec(
            vit, decoder, text["vocab_size"], shuffle, config["image_token_id"]
        )

    def writer_params(self, tensors: Tensors, spec: VisionLanguageSpec) -> Params:
        text = "model.text_model"
        embedding = f"{text}.embed_tokens.weight"
        head = "lm_head.weight" if "lm_head.weight" in tensors else embedding
        connector = tensors.dense("model.connector.modality_projection.proj")
        return {
            "vit": self.vision_params(tensors, spec.vit),
            "connector": {"kernel": connector["kernel"]},
            "decoder": {
                "embedding": tensors.matrix(embedding),
                "stack": llama.blocks(tensors, text, spec.decoder),
                "norm": {"scale": tensors[f"{text}.norm.weight"]},
                "unembedding": tensors.matrix(head),
            },
        }


class Chat:
    """The model's tokenizer and its form of a conversation. Users' text never becomes a mark."""

    def __init__(self, tokenizer_json: str, tokens_per_image: int) -> None:
        from tokenizers import Tokenizer  # sizing a model must not need it

        self.json, self.tokens_per_image = tokenizer_json, tokens_per_image
        try:
            self.tokenizer = Tokenizer.from_str(tokenizer_json)
        except Exception as error:  # the library raises no narrower type
            raise AiemError(f"the writer's tokenizer.json is damaged: {error}") from None
        self.tokenizer.encode_special_tokens = True
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.end = self._mark("<end_of_utterance>")
        # The tokens that end a sentence, besides `end`.
        self.stops = tuple(ids[0] for ids in map(self.words, ".!\n") if len(ids) == 1)

    @classmethod
    def load(cls, name: str, spec: VisionLanguageSpec) -> "Chat":
        text = hub.model_file(name, "tokenizer.json").read_text("utf-8", "replace")
        return cls(text, spec.tokens_per_image)

    def opening(self, frames: int, seconds: float | None = None) -> list[int]:
        """What every prompt about so many frames begins with.

        With `seconds`, they are spread over a video of that length, in the model's video prompt.
        """
        edge, whole = self._mark("<fake_token_around_image>"), self._mark("<global-img>")
        image = [edge, whole, *[self._mark("<image>")] * self.tokens_per_image, edge]
        ids = [self._mark("<|im_start|>"), *self.words("User:")]
        if seconds is None:
            return ids + image * frames
        text = (
            f" You are provided the following series of {_COUNTS.get(frames, frames)} frames "
            f"from a {timedelta(seconds=round(seconds))} [H:MM:SS] video.\n"
        )
        for frame in range(frames):
            minute, second = divmod(int((frame + 0.5) * seconds / frames), 60)
            ids += self.words(f"{text}\nFrame from {minute:02}:{second:02}:") + image
            text = ""
        return ids

    def prompt(
        self, question: str, frames: int = 1, start: str = "", seconds: float | None = None
    ) -> list[int]:
        """A question about so many frames, up to the `start` of its answer."""
        gap = "\n\n" if seconds is not None else "" if frames else " "
        asked = self.words(gap + question)
        answered = self.words(f"\nAssistant: {start.strip()}".rstrip())
        return [*self.opening(frames, seconds), *asked, self.end, *answered]

    def answer(self, sentence: str) -> list[int]:
        """The tokens that follow a prompt, with `end` last."""
        return [*self.words(f" {sentence.strip()}".rstrip()), self.end]

    def text(self, ids: Iterable[int]) -> str:
        """Without marks, such as the `end` that a search pads with."""
        return self.tokenizer.decode([int(token) for token in ids]).strip()

    def piece(self, token: int) -> str:
        """One token's text, with its spaces."""
        return self.tokenizer.decode([token])

    def words(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def _mark(self, mark: str) -> int:
        if (token := self.tokenizer.token_to_id(mark)) is None:
            raise AiemError(f"the writer's tokenizer.json has no {mark}")
        return token
