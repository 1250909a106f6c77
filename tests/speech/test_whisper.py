"""Whisper against that of `transformers`."""

import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models

from aiem_jax.backbones.tensors import Tensors
from aiem_jax.backbones.whisper import WhisperTokens, whisper_params, whisper_spec
from aiem_jax.errors import AiemError
from aiem_jax.media.sound import Sound
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import Runtime, for_inference
from aiem_jax.speech.recognizer import Recognizer
from aiem_jax.speech.transcriber import Transcriber
from aiem_jax.speech.windows import FRAME_SAMPLES, Window
from tests.sounds import RATE, babble, silence, write_sound

MARKS = "endoftext startoftranscript en de translate transcribe nospeech notimestamps"
REAL = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Random weights, for windows of 2 s."""
    folder = tmp_path_factory.mktemp("whisper")
    pieces = [f"w{index}" for index in range(20)] + [f"<|{mark}|>" for mark in MARKS.split()]
    ids = {piece: index for index, piece in enumerate(pieces)}
    Tokenizer(models.WordLevel(ids, "w0")).save(str(folder / "tokenizer.json"))
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    config = transformers.WhisperConfig(
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
        **{f"{name}_token_id": 20 for name in ("pad", "bos", "eos", "decoder_start")},
        vocab_size=len(pieces),
        d_model=16,
        max_source_positions=100,
        max_target_positions=24,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    generation = {"lang_to_id": {"<|en|>": 22, "<|de|>": 23}, "suppress_tokens": [1, 2]}
    generation |= {"alignment_heads": [[1, 0], [1, 1]]}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return str(folder)


def recognizer_of(name, devices, runtime=Runtime()):  # noqa: B008
    spec = whisper_spec(name)
    params = for_inference(whisper_params(Tensors(name), spec), runtime)
    tokens = WhisperTokens(name, spec.vocabulary_size)
    return Recognizer(spec, params, tokens, runtime, LocalDevices(devices))


def window_of(samples):
    whole = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES]
    return Window(0.0, whole.astype(np.float32).reshape(-1, FRAME_SAMPLES))


def features_of(window, seconds):
    extractor = transformers.WhisperFeatureExtractor(chunk_length=seconds)
    return extractor(window.frames.ravel(), sampling_rate=RATE, return_tensors="pt").input_features


def test_random_weights_on_several_devices_give_what_transformers_does(folder):
    random, ours = np.random.default_rng(0), recognizer_of(folder, devices=2)
    windows = [window_of(babble(s) + random.normal(0, s / 50, s * RATE)) for s in (2, 1, 2)]
    languages = ["en", "de", "de"]
    heard = ours.listen(windows)
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, attn_implementation="eager"
    )
    for one, language, written in zip(heard, languages, ours.write(heard, languages), strict=True):
        ids = torch.tensor([[*ours.tokens.prompt(language), *written.tokens.tolist()]])
        with torch.no_grad():
            out = theirs(features_of(one.window, 2), decoder_input_ids=ids, output_attentions=True)
        np.testing.assert_allclose(one.states, out.encoder_last_hidden_state[0], atol=1e-3)
        first = out.logits[0, 0].softmax(-1)
        np.testing.assert_allclose([one.no_speech, *one.languages], first[[26, 23, 22]], rtol=1e-2)
        logits = out.logits[0, 3:-1]
        logits[:, [1, 2, *range(21, 28)]] = -torch.inf
        best = logits.log_softmax(-1).max(-1)
        assert len(written.tokens) and written.tokens.tolist() == best.indices.tolist()
        np.testing.assert_allclose(written.log_probs, best.values, atol=1e-3)
        attention = out.cross_attentions[1][0, :, 3:-1, : len(one.window.frames)].mean(0)
        np.testing.assert_allclose(written.alignment, attention, atol=1e-3)


def test_bfloat16_is_close_to_float32(folder):
    firsts = []
    for dtype in "float32", "bfloat16":
        recognizer = recognizer_of(folder, 1, Runtime(dtype))
        [written] = recognizer.write(recognizer.listen([window_of(babble(2))]), ["en"])
        firsts.append(written.log_probs[0])
    assert firsts[0] != firsts[1] == pytest.approx(firsts[0], abs=0.1)


def test_a_wrong_language_or_model_is_named(folder, tmp_path):
    with pytest.raises(AiemError, match=r"knows no language 'xx'\. Its codes are de, en"):
        Transcriber.load(folder, "xx")
    (tmp_path / "config.json").write_text('{"model_type": "clip"}')
    with pytest.raises(AiemError, match="is not a Whisper model: its type is clip"):
        Transcriber.load(str(tmp_path))


def said(text):
    if not shutil.which("espeak-ng"):
        pytest.fail("this test needs the program espeak-ng")
    wav = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", text])
    with Sound(io.BytesIO(wav)) as sound:
        return np.trim_zeros(np.concatenate(list(sound.samples(RATE))))


@pytest.mark.slow
def test_real_weights_hear_speech_at_its_time_and_nothing_in_music(tmp_path):
    recognizer = recognizer_of(REAL, devices=1)
    first, second = said("This is the first question."), said("Please close the window today.")

    window = window_of(np.concatenate([first, silence(0.5), second]))
    [written] = recognizer.write(recognizer.listen([window]), ["en"])
    model = transformers.WhisperForConditionalGeneration.from_pretrained(REAL)
    assert (
        written.tokens.tolist()
        == model.generate(features_of(window, 30), language="en")[0].tolist()
    )

    times = np.arange(8 * RATE) / RATE
    notes = np.repeat(np.random.default_rng(0).choice([262, 294, 330, 392, 440], 16), RATE // 2)
    tune = sum(np.sin(2 * np.pi * notes * k * times) / k for k in (1, 2, 3))
    parts = {40: first, 50: 0.2 * tune * np.exp(-8 * (times % 0.5)), 70: second}
    video = write_sound(tmp_path / "late.mkv", parts, "flac", pictures=np.arange(0, 80, 0.5))
    cues = Transcriber(recognizer).transcribe(video)
    assert ["first question" in cues[0].sentence, "window" in cues[1].sentence] == [True, True]
    spans = [[40, 40 + len(first) / RATE], [70, 70 + len(second) / RATE]]
    np.testing.assert_allclose([[cue.start, cue.end] for cue in cues], spans, atol=0.6)
