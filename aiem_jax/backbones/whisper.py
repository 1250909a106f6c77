"""Whisper's architecture, weights and tokens, from its Hugging Face name or folder."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer

from aiem_jax.backbones import hub
from aiem_jax.backbones.backbone import Config
from aiem_jax.backbones.tensors import BlockNames, Tensors, fuse
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params, StackSpec
from aiem_jax.nn.whisper import WhisperSpec

_BLOCK = BlockNames(
    q="self_attn.q_proj",
    k="self_attn.k_proj",
    v="self_attn.v_proj",
    out="self_attn.out_proj",
    norm_1="self_attn_layer_norm",
    up="fc1",
    down="fc2",
    norm_2="final_layer_norm",
)
GENERATION = "generation_config.json"


def whisper_spec(name: str) -> WhisperSpec:
    config = hub.read_json(name, "config.json")
    if config.get("model_type") != "whisper":
        raise AiemError(f"{name} is not a Whisper model: its type is {config.get('model_type')}")
    try:
        decoder = _stack(config, "decoder")
        keys = "num_mel_bins", "max_source_positions", "max_target_positions", "vocab_size"
        bands, states, positions, vocabulary = (int(config[key]) for key in keys)
        heads = _alignment_heads(hub.read_json(name, GENERATION), decoder)
        return WhisperSpec(
            _stack(config, "encoder"), decoder, bands, states, positions, vocabulary, heads
        )
    except KeyError as error:
        raise AiemError(f"config.json of {name} lacks {error}") from None
    except (TypeError, ValueError) as error:
        raise AiemError(f"the config of {name} cannot be used: {error}") from None


def _stack(config: Config, part: str) -> StackSpec:
    keys = "d_model", f"{part}_layers", f"{part}_attention_heads", f"{part}_ffn_dim"
    width, layers, heads, mlp_width = (int(config[key]) for key in keys)
    return StackSpec(width, layers, heads, mlp_width, norm_eps=1e-5)


def _alignment_heads(generation: Config, decoder: StackSpec) -> tuple[tuple[int, int], ...]:
    """A model that names none, or those of a deeper teacher, gets its later layers' heads."""
    every = [(layer, head) for layer in range(decoder.layers) for head in range(decoder.heads)]
    named = [tuple(pair) for pair in generation.get("alignment_heads") or ()]
    if named and set(named) <= set(every):
        return tuple(named)
    return tuple(every[decoder.layers // 2 * decoder.heads :])


def whisper_params(tensors: Tensors, spec: WhisperSpec) -> Params:
    """Those of an `Encoder` as "encoder", and of a `Decoder` as "decoder"."""
    encoder = {
        "convolution_1": tensors.dense("model.encoder.conv1"),
        "convolution_2": tensors.dense("model.encoder.conv2"),
        "positions": tensors["model.encoder.embed_positions.weight"],
        "stack": tensors.transformer("model.encoder.layers", _BLOCK, spec.encoder),
        "norm": tensors.norm("model.encoder.layer_norm"),
    }
    decoder = tensors.transformer("model.decoder.layers", _BLOCK, spec.decoder)
    for index, block in enumerate(decoder.values()):
        cross = f"model.decoder.layers.{index}.encoder_attn"
        q, k, v, out = (tensors.dense(f"{cross}.{name}_proj") for name in ("q", "k", "v", "out"))
        block["cross_attention"] = {"q": q, "kv": fuse([k, v], spec.decoder.heads), "out": out}
        block["norm_cross"] = tensors.norm(f"{cross}_layer_norm")
    decoder["embedding"] = tensors.matrix("model.decoder.embed_tokens.weight")
    decoder["positions"] = tensors["model.decoder.embed_positions.weight"]
    decoder["norm"] = tensors.norm("model.decoder.layer_norm")
    return {"encoder": encoder, "decoder": decoder}


class WhisperTokens:
    """A model's tokenizer, and the special tokens that steer it."""

    def __init__(self, name: str, vocabulary_size: int) -> None:
        generation = hub.read_json(name, GENERATION)
        path = hub.model_file(name, "tokenizer.json")
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise AiemError(f"tokenizer.json of {name} is damaged: {error}") from None
        self._name = name
        self.start, self.end = self._id("startoftranscript"), self._id("endoftext")
        self.no_speech = self._id("notimestamps") - 1  # its name differs between models
        self._multilingual = generation.get("is_multilingual", "lang_to_id" in generation)
        marks = generation.get("lang_to_id") if self._multilingual else None
        self.languages = sorted(mark.strip("<|>") for mark in marks or ["en"])
        self.language_ids = np.array([self._id(code) for code in self.languages])
        # Never written: special tokens, and the symbols of notes such as "[Music]".
        self.banned = np.arange(vocabulary_size) > self.end
        self.banned[generation.get("suppress_tokens") or []] = True

    def prompt(self, language: str) -> list[int]:
        task = [self._id(language), self._id("transcribe")] if self._multilingual else []
        return [self.start, *task, self._id("notimestamps")]

    def text(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def _id(self, mark: str) -> int:
        if (token := self._tokenizer.token_to_id(f"<|{mark}|>")) is None:
            raise AiemError(f"tokenizer.json of {self._name} has no <|{mark}|>")
        return token
