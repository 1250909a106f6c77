"""A tiny data set, in which a coloured light shines for a while, and tiny configs to learn it."""

import json

import numpy as np

from tests.videos import write_video

FPS = 4
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 220),
    "yellow": (230, 230, 30),
}

# Overrides of `aiem_small`. Without retrieval, and on features, it needs no pretrained model.
STREAM = {
    "data.hold_out": 0.0,
    "model.queries": 0,
    "vision.frame_size": 16,
    "time.segments": 4,
    "time.window": 4,
    "time.bins": 4,
    "time.fit_window": False,
    "model.width": 32,
    "model.mlp_width": 64,
    "model.segment_layers": 1,
    "decoder.layers": 1,
    "decode.beams": 2,
    "retrieval.fusion_k": 3,
    "train.steps": 4,
    "train.warmup_steps": 2,
    "train.log_every": 1,
    "train.checkpoint_every": 2,
    "train.validate_every": 2,
}
NO_RETRIEVAL = {"retrieval.prefix_k": 0, "retrieval.fusion_k": 0}
# Overrides of `youcook2`: the paper's model, with grids, the reducer and the text tower.
PAPER = {
    **STREAM,
    "vision.frame_size": 8,
    "vision.grid": 2,
    "time.frames_per_segment": 4,
    "time.bins": 16,
    "model.heads": 4,
    "model.queries": 3,
    "model.reducer_layers": 1,
    "train.batch_size": 8,
}


def stream_config(towers):
    return {**STREAM, "vision.name": towers["dinov2"], "retrieval.embedder": towers["bert"]}


def paper_config(towers):
    return {
        **PAPER,
        **dict.fromkeys(["vision.name", "retrieval.embedder", "decoder.name"], towers["clip"]),
    }


def flags(values):
    return [f"--config.{key}={value}" for key, value in values.items()]


def write_dataset(folder, train=8, val=3, videos=True):
    """Leaves features/, videos/ if asked, train.json and val.json."""
    random = np.random.default_rng(0)
    for name in ("features", "videos"):
        (folder / name).mkdir(parents=True)
    for split, count in (("train", train), ("val", val)):
        annotations = {}
        for number in range(count):
            colours = random.choice(list(COLOURS), 3, replace=False)
            lengths = random.integers(2 * FPS, 4 * FPS, 3)
            edges = np.r_[0, np.cumsum(lengths)] / FPS
            name = f"{split}_{number}"
            annotations[name] = {
                "duration": edges[-1],
                "timestamps": np.c_[edges[:-1], edges[1:]].tolist(),
                "sentences": [f"a {colour} light is shining" for colour in colours],
            }
            rows = np.repeat(np.eye(8)[[list(COLOURS).index(c) for c in colours]], lengths, 0)
            np.save(folder / "features" / f"{name}.npy", rows + random.normal(0, 0.05, rows.shape))
            if videos:
                pixels = np.repeat([COLOURS[colour] for colour in colours], lengths, 0)
                frames = [np.full((32, 32, 3), pixel, np.uint8) for pixel in pixels]
                write_video(folder / "videos" / f"{name}.mp4", frames, fps=FPS)
        (folder / f"{split}.json").write_text(json.dumps(annotations))
    return folder


def train_command(data, workdir, values, preset="aiem_small", inputs="videos", val=True):
    """The words after `aiem`."""
    words = ["train", "--config", preset, "--workdir", workdir, f"--{inputs}", data / inputs]
    words += ["--train", data / "train.json", *(["--val", data / "val.json"] if val else [])]
    return [*map(str, words), *flags(values)]
