"""Makes a 10-minute talk with slides and five topics, for zero-shot's chapters. Needs espeak-ng.

    python benchmarks/make_talk.py FOLDER
    aiem caption zero-shot FOLDER/talk.mp4

FOLDER/talk.json holds the true chapters. Each topic has several slides, and all pauses are of one
length, so neither gives the topics away.
"""

import json
import subprocess
import sys
import wave
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

SECONDS, RATE = 600, 22_050  # the rate is espeak-ng's


def spoken(text: str, scratch: Path) -> np.ndarray:
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "135", "-w", scratch, text], check=True)
    with wave.open(str(scratch)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


def slide(title: str, sentences: list[str]) -> Image.Image:
    picture = Image.new("RGB", (640, 360), "white")
    draw = ImageDraw.Draw(picture)
    draw.text((40, 30), title, "navy", font_size=38)
    for row, sentence in enumerate(sentences[1:5]):
        draw.text(
            (50, 120 + 50 * row), "- " + " ".join(sentence.split()[:7]), "black", font_size=22
        )
    return picture


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = Path(__file__).with_name("talk.txt").read_text().splitlines()
    voice = {line: spoken(line, folder / "line.wav") for line in lines if line[0] != "#"}
    (folder / "line.wav").unlink()
    pause = (SECONDS * RATE - sum(map(len, voice.values()))) // len(voice)
    sound, at, topics, slides = np.zeros(SECONDS * RATE, np.int16), 0, {}, {}
    for number, line in enumerate(lines):
        if line.startswith("# "):
            topics[at / RATE] = line[2:]
        elif line.startswith("## "):
            slides[at / RATE] = slide(line[3:], lines[number + 1 :])
        else:
            sound[at : at + len(voice[line])] = voice[line]
            at += len(voice[line]) + pause

    with av.open(str(folder / "talk.mp4"), "w") as file:
        pictures = file.add_stream("libx264", 2, {"preset": "veryfast"}, width=640, height=360)
        track = file.add_stream("aac", RATE, layout="mono")
        for number in range(2 * SECONDS):
            shown = slides[max(start for start in slides if start <= number / 2)]
            file.mux(pictures.encode(av.VideoFrame.from_image(shown)))
            samples = sound[None, number * RATE // 2 : (number + 1) * RATE // 2]
            frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
            frame.sample_rate, frame.pts = RATE, number * RATE // 2
            file.mux(track.encode(frame))
        file.mux(pictures.encode() + track.encode())
    spans = list(zip(topics, [*topics, SECONDS][1:], strict=True))
    truth = {"duration": SECONDS, "timestamps": spans, "sentences": list(topics.values())}
    (folder / "talk.json").write_text(json.dumps({"talk": truth}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
