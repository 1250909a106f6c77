"""What is stored about the writer beside a span model's assets."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.decode.local_writer import writing_runtime
from aiem_jax.errors import AiemError
from aiem_jax.keys import from_dict
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.vision_language import VisionLanguageSpec
from aiem_jax.online.settings import Writer
from aiem_jax.settings import Compute
from aiem_jax.train.model_folder import StoredAssets, parsing

TOKENIZER = "writer_tokenizer"


def writer_runtime(compute: Compute) -> Runtime:
    """Its weights are bfloat16, so `auto` may compute in that type on a CPU too."""
    dtype = writing_runtime().dtype if compute.dtype == "auto" else compute.dtype
    return Runtime.of(dataclasses.replace(compute, dtype=dtype))


@dataclass(frozen=True, eq=False)
class WriterAssets:
    spec: VisionLanguageSpec
    chat: Chat
    identity: str  # of the pretrained weights
    sentence_length: int  # in tokens, with the one that ends it

    def added_to(self, stored: StoredAssets, name: str) -> StoredAssets:
        own = {"spec": dataclasses.asdict(self.spec), "identity": self.identity}
        facts = {**stored.facts, "writer": own | {"sentence_length": self.sentence_length}}
        facts["card"] = {
            "Writer": f"`{name}`. The weights hold a copy of it, to which its own licence "
            "applies, beside the fine-tuned adapters and the model that finds the events."
        }
        arrays = {**stored.arrays, TOKENIZER: np.frombuffer(self.chat.json.encode(), np.uint8)}
        return dataclasses.replace(stored, facts=facts, arrays=arrays)

    @classmethod
    def of(cls, stored: StoredAssets) -> "WriterAssets":
        with parsing(stored.source):
            own = stored.facts["writer"]
            spec = from_dict(VisionLanguageSpec, own["spec"])
            chat = Chat(stored.arrays[TOKENIZER].tobytes().decode(), spec.tokens_per_image)
            return cls(spec, chat, own["identity"], own["sentence_length"])

    def pretrained(self, keys: Writer) -> Params:
        """Without the image encoder, if it is shown no frames."""
        if pretrained.identity(name := keys.name) != self.identity:
            raise AiemError(f"the weights of {name} are no longer those that were fine-tuned")
        params = pretrained.load_writer(name)[1]
        return params if keys.frames else {"decoder": params["decoder"]}
