"""A convolutional network as a new backbone, from its safetensors to an export that captions.

This one file is a config (`aiem train --config new_backbone.py`), the code that its exports need
(`aiem caption --code new_backbone.py`) and, when it is run, a script that does both on toy videos.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import av
import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict
from safetensors.numpy import save_file

import aiem_jax as aiem


class Convnet(nn.Module):
    spec: aiem.VitSpec
    runtime: aiem.Runtime

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """uint8 [B, H, W, 3] -> tokens [B, patches, D], and their mean as the embedding."""
        x = (images / 255 - np.array(self.spec.mean)) / np.array(self.spec.std)
        for layer in range(2):  # each halves the size, so a token covers 4 x 4 pixels
            conv = nn.Conv(
                self.spec.stack.width, (2, 2), 2, dtype=self.runtime.dtype, name=f"conv_{layer}"
            )
            x = nn.relu(conv(x))
        tokens = x.reshape(len(x), self.spec.patches, -1)
        return tokens, tokens.mean(1)


class ConvnetBackbone(aiem.Backbone):
    family = "convnet"  # the model_type in its config.json

    def vision_spec(self, config: dict[str, Any]) -> aiem.VitSpec:
        width = config["channels"]
        stack = aiem.StackSpec(width, layers=0, heads=width, mlp_width=width)  # no transformer
        return aiem.VitSpec(self.family, stack, patch_size=4, image_size=16, pooled_width=width)

    def vision_module(self, spec: aiem.VitSpec, runtime: aiem.Runtime) -> nn.Module:
        return Convnet(spec, runtime)

    def vision_params(self, tensors: aiem.Tensors, spec: aiem.VitSpec) -> dict[str, Any]:
        return {
            f"conv_{layer}": {  # PyTorch keeps [out, in, height, width]
                "kernel": tensors[f"convs.{layer}.weight"].transpose(2, 3, 1, 0),
                "bias": tensors[f"convs.{layer}.bias"],
            }
            for layer in range(2)
        }


aiem.register_backbone(ConvnetBackbone())


def get_config() -> ConfigDict:
    config = aiem.toy_config()
    config.vision.frame_size = 16  # give vision.name as a flag
    config.decode.pool_beams = False
    return config


def write_weights(folder: Path, random: np.random.Generator) -> None:
    """Random ones, in the files that a pretrained model would come in."""
    folder.mkdir()
    shapes = {
        "0.weight": (32, 3, 2, 2),
        "0.bias": (32,),
        "1.weight": (32, 32, 2, 2),
        "1.bias": (32,),
    }
    weights = {
        f"convs.{name}": random.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "convnet", "channels": 32}))
    pixels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))


def write_video(path: Path, random: np.random.Generator) -> dict[str, Any]:
    """Three lights in turn, and their annotation."""
    colours, edges = random.permutation(3), np.cumsum([0, *random.integers(3, 6, 3)]).tolist()
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate=4, width=32, height=32)
        for colour in np.repeat(colours, 4 * np.diff(edges)):
            pixels = np.tile(255 * np.eye(3, dtype=np.uint8)[colour], (32, 32, 1))
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())
    sentences = [f"a {('red', 'green', 'blue')[colour]} light shines" for colour in colours]
    return {
        "duration": edges[-1],
        "timestamps": [edges[n : n + 2] for n in range(3)],
        "sentences": sentences,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        write_weights(folder / "convnet", random)
        (folder / "videos").mkdir()
        videos = {str(n): write_video(folder / f"videos/{n}.mp4", random) for n in range(60)}
        (folder / "train.json").write_text(json.dumps(videos))

        settings = aiem.load_settings(__file__, [f"--config.vision.name={folder / 'convnet'}"])
        data = aiem.Dataset(aiem.Inputs(f"{folder}/videos"), [f"{folder}/train.json"], [])
        aiem.train_model(settings, data, folder / "run")

        print("A new video shows:", write_video(folder / "new.mp4", random))
        captioner = aiem.Captioner.load(folder / "run/model", code=__file__)
        for event in captioner.caption(folder / "new.mp4"):
            print(f"{event.start:5.1f} - {event.end:5.1f}  {event.sentence}")
