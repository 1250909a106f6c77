"""Compares `aiem transcribe` with two other Whispers, on made speech with long pauses.

    make install-bench
    python benchmarks/transcribing.py FOLDER [--model NAME] [--only SIDE]

The folder keeps the speech and each side's cues, so a second run only prints the table. The peers
compute in float32, and so does aiem with AIEM_CPU_DTYPE=float32. Its first run on a machine also
compiles. To time a side again, delete its file.
"""

import argparse
import difflib
import functools
import json
import os
import re
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to Microsoft

RATE, SECONDS = 16_000, 600
VOICES = ("ljspeech", "john")
NOISE = 0.002  # a hiss under everything, 54 dB below full scale
Cue = tuple[float, float, str]

WHO = (
    "My neighbor|The young teacher|Our driver|Her brother|The old farmer|A tired nurse|The captain"
)
DID = (
    "painted the kitchen door|carried a heavy basket|repaired the broken window|"
    "found a silver key|washed all the dishes|opened the garden gate|wrote a long letter|"
    "bought some fresh bread|cleaned the wooden table|planted an apple tree"
)
WHEN = (
    "before the rain began|early in the morning|while the children were asleep|"
    "after a short walk|on the way to the station|and then went home|without saying a word"
)


def make_speech(folder: Path) -> None:
    """Runs of one to six sentences by two voices, with pauses of 3 to 40 s between the runs."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voices = []
    for name in VOICES:
        path = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
        hf_hub_download("rhasspy/piper-voices", path + ".json")
        voices.append(PiperVoice.load(hf_hub_download("rhasspy/piper-voices", path)))
    random, repeatable = np.random.default_rng(0), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    sound, truth, at = random.normal(0, NOISE, SECONDS * RATE), [], 7.0
    while at < SECONDS - 45:
        voice = voices[random.integers(len(voices))]
        for _ in range(random.integers(1, 7)):
            text = " ".join(random.choice(part.split("|")) for part in (WHO, DID, WHEN)) + "."
            [chunk] = voice.synthesize(text, repeatable)
            said = _resampled(chunk.audio_float_array, chunk.sample_rate) / 2
            loud = np.flatnonzero(np.abs(said) > 0.02) / RATE
            sound[int(at * RATE) :][: len(said)] += said
            truth.append((at + loud[0], at + loud[-1], text))
            at += len(said) / RATE + random.uniform(0.2, 1.5)
        at += random.choice([3, 3, 5, 8, 12, 40])
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype("<i2").tobytes())
    (folder / "truth.json").write_text(json.dumps(truth))


def _resampled(samples: np.ndarray, rate: int) -> np.ndarray:
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.sample_rate = rate
    pieces = av.AudioResampler("flt", "mono", RATE).resample(frame)
    return np.concatenate([piece.to_ndarray()[0] for piece in pieces])


def with_aiem(model: str, path: Path) -> list[Cue]:
    from aiem_jax import Transcriber
    from aiem_jax.platform import runtime

    runtime.use_compile_cache()  # both as the command does
    runtime.keep_freed_memory()
    return [(cue.start, cue.end, cue.sentence) for cue in Transcriber.load(model).transcribe(path)]


def with_transformers(model: str, path: Path) -> list[Cue]:
    """Its sequential algorithm for long sound, with the thresholds that its manual advises."""
    import torch
    import transformers

    torch.manual_seed(0)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    processor = transformers.WhisperProcessor.from_pretrained(model)
    inputs = processor(
        samples,
        sampling_rate=RATE,
        truncation=False,
        padding="longest",
        return_attention_mask=True,
        return_tensors="pt",
    )
    written = transformers.WhisperForConditionalGeneration.from_pretrained(model).generate(
        **inputs,
        return_timestamps=True,
        return_segments=True,
        temperature=(0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
        compression_ratio_threshold=1.35,
        logprob_threshold=-1.0,
        no_speech_threshold=0.6,
    )
    return [
        (
            float(s["start"]),
            float(s["end"]),
            processor.decode(s["tokens"], skip_special_tokens=True),
        )
        for s in written["segments"][0]
    ]


@functools.cache
def converted(model: str) -> tempfile.TemporaryDirectory[str]:
    """The model in faster-whisper's format."""
    from ctranslate2.converters import TransformersConverter

    folder, beside = tempfile.TemporaryDirectory(), ["tokenizer.json", "preprocessor_config.json"]
    TransformersConverter(model, copy_files=beside).convert(folder.name, force=True)
    return folder


def with_faster_whisper(model: str, path: Path) -> list[Cue]:
    """Greedy and in batches, after its voice detector. It times words, as we do."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    threads = len(os.sched_getaffinity(0))
    whisper = WhisperModel(
        converted(model).name, "cpu", compute_type="float32", cpu_threads=threads
    )
    cues, _ = BatchedInferencePipeline(whisper).transcribe(
        str(path), beam_size=1, without_timestamps=False, word_timestamps=True
    )
    return [(cue.start, cue.end, cue.text) for cue in cues]


def words(cues: list[Cue]) -> Iterator[tuple[str, int]]:
    """Each word in lower case, with the index of its cue."""
    for index, (_, _, text) in enumerate(cues):
        yield from ((word, index) for word in re.findall(r"[\w']+", text.lower()))


def word_error_rate(truth: list[Cue], cues: list[Cue]) -> float:
    said, heard = ([word for word, _ in words(side)] for side in (truth, cues))
    row = list(range(len(heard) + 1))
    for index, word in enumerate(said, 1):
        above, row = row, [index]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[-1] + 1))
    return row[-1] / len(said)


def time_errors(truth: list[Cue], cues: list[Cue]) -> list[float]:
    """For each cue, the larger of its two errors against the sentences whose words it holds.

    A cue that holds none of them is infinitely wrong.
    """
    said, heard = list(words(truth)), list(words(cues))
    matcher = difflib.SequenceMatcher(None, [w for w, _ in said], [w for w, _ in heard], False)
    sentences: dict[int, list[int]] = {}
    for block in matcher.get_matching_blocks():
        for step in range(block.size):
            sentences.setdefault(heard[block.b + step][1], []).append(said[block.a + step][1])
    return [
        max(abs(start - truth[own[0]][0]), abs(end - truth[own[-1]][1]))
        if (own := sentences.get(index))
        else np.inf
        for index, (start, end, _) in enumerate(cues)
    ]


SIDES: dict[str, Callable[[str, Path], list[Cue]]] = {
    "aiem": with_aiem,
    "transformers": with_transformers,
    "faster-whisper": with_faster_whisper,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--only", choices=SIDES)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if not (args.folder / "truth.json").exists():
        make_speech(args.folder)
    truth = json.loads((args.folder / "truth.json").read_text())
    print(f"{len(truth)} sentences, {len(list(words(truth)))} words\n")
    print("| | Word error rate | Cues within 1 s | Worst cue | Wall time | CPU time |")
    print("|---|---:|---:|---:|---:|---:|")
    for side in [args.only] if args.only else SIDES:
        kept = args.folder / f"{side}-{Path(args.model).name}.json"
        if not kept.exists():
            if side == "faster-whisper":
                converted(args.model)  # a user does this once, so it is not timed
            wall, cpu = time.monotonic(), time.process_time()
            cues = SIDES[side](args.model, args.folder / "speech.wav")
            kept.write_text(json.dumps([cues, time.monotonic() - wall, time.process_time() - cpu]))
        cues, wall, cpu = json.loads(kept.read_text())
        errors = np.array(time_errors(truth, cues))
        print(
            f"| {side} | {word_error_rate(truth, cues):.1%} | {(errors <= 1).sum()} of {len(cues)} "
            f"| {errors.max():.1f} s | {wall:.0f} s | {cpu:.0f} s |"
        )


if __name__ == "__main__":
    main()
