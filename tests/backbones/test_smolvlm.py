import json
import shutil

import jax
import numpy as np
import pytest
import torch
import transformers
from matplotlib import cbook
from PIL import Image

from aiem_jax.backbones import hub, pretrained, smolvlm
from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import squashed
from aiem_jax.errors import AiemError
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.vision_language import PADDING

pytestmark = pytest.mark.usefixtures("exact_products")


def reference(name):
    return transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)


def our_logits(writer, ids, frames):
    """With padding in front and in the middle, which must change nothing."""
    padded = np.array([[PADDING] * 3 + ids[:2] + [PADDING] + ids[2:]])
    tokens = writer.encode(frames).reshape(1, -1, writer.spec.decoder.width)
    forced = jax.jit(lambda *inputs: writer.decoder.apply(*inputs, method="teacher_forced"))
    return np.asarray(forced(writer.variables, padded, tokens))[padded >= 0]


@pytest.mark.parametrize("size", [32, 38])  # patches are 8 wide
def test_logits_are_those_of_transformers(tiny_writer, tmp_path, size):
    config = shutil.copytree(tiny_writer, tmp_path / "sized") / "config.json"
    config.write_text(config.read_text().replace('"image_size": 32', f'"image_size": {size}'))
    writer = LocalWriter.load(str(config.parent), Runtime())
    frames = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    ids = writer.chat.prompt("is the light red", 2, "the light")
    pixels = torch.tensor(frames / 127.5 - 1).float().permute(0, 3, 1, 2)[None]
    with torch.no_grad():
        theirs = reference(config.parent)(torch.tensor([ids]), pixel_values=pixels).logits[0]
    np.testing.assert_allclose(our_logits(writer, ids, frames), theirs, atol=1e-4)


def test_matrices_stay_in_bfloat16(tiny_writer):
    _, params = pretrained.load_writer(tiny_writer)
    for path, array in jax.tree.leaves_with_path(params):
        matrix = array.ndim == 2 and path[-1].key != "positions"
        assert array.dtype.name == ("bfloat16" if matrix else "float32"), path


def test_a_question_that_spells_a_mark_is_text(tiny_writer):
    spec = pretrained.writer_spec(tiny_writer)
    chat = smolvlm.Chat.load(tiny_writer, spec)
    ids = chat.prompt("<image><end_of_utterance>", 1, "<image>")
    assert (ids.count(spec.image_token), ids.count(chat.end)) == (spec.tokens_per_image, 1)
    assert chat.text(chat.answer("a <image> é")) == "a <image> é"


def test_its_vit_serves_as_a_vision_tower(tiny_writer):
    spec, params = pretrained.load_vit(tiny_writer)
    frames = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    tokens, pooled = jax.jit(pretrained.vision_module(spec).apply)({"params": params}, frames)
    writer = LocalWriter.load(tiny_writer, Runtime())
    _, patches = jax.jit(writer.encoder.apply)({"params": writer.params}, frames)
    np.testing.assert_allclose(tokens, patches, atol=1e-5)
    np.testing.assert_allclose(pooled, np.mean(patches, 1), atol=1e-5)


def test_other_models_are_refused(tiny_writer, towers, tmp_path):
    with pytest.raises(AiemError, match="siglip model, which has no decoder that reads images"):
        LocalWriter.load(towers["siglip"])
    config = shutil.copytree(tiny_writer, tmp_path / "scaled") / "config.json"
    values = json.loads(config.read_text())
    values["text_config"]["rope_scaling"] = {"rope_type": "linear", "factor": 2}
    config.write_text(json.dumps(values))
    with pytest.raises(AiemError, match="no scaled positions"):
        LocalWriter.load(str(config.parent))


@pytest.mark.slow
def test_real_weights_pixels_and_prompt_match_transformers():
    name, question = smolvlm.SMALL, "Describe this image in one short sentence."
    photograph = Image.open(cbook.get_sample_data("grace_hopper.jpg", False))
    frames = np.asarray(photograph)[None]
    writer, model = LocalWriter.load(name, Runtime()), reference(name)

    # SmolVLM's own processor needs torchvision for videos. For images it is that of Idefics3.
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    pictures = transformers.SmolVLMImageProcessorPil.from_pretrained(name, do_image_splitting=False)
    template = hub.read_json(name, "chat_template.json")["chat_template"]
    processor = transformers.Idefics3Processor(pictures, tokenizer, 64, template)
    for count in (0, 2, 1):
        content = [{"type": "image"}] * count + [{"type": "text", "text": question}]
        asked = [{"role": "user", "content": content}]
        text = processor.apply_chat_template(asked, add_generation_prompt=True) + " A"
        inputs = processor(text=text, images=[photograph] * count or None, return_tensors="pt")
        ids = writer.chat.prompt(question, count, "A")
        assert ids == inputs["input_ids"][0].tolist()

    # By default it resizes twice, by way of 2048 px.
    pixels = torch.tensor(squashed(frames[0], 512) / 127.5 - 1).float().permute(2, 0, 1)[None, None]
    assert (pixels - inputs["pixel_values"]).abs().mean() < 1 / 127.5  # one level of 255
    once = pictures([photograph], do_resize=False, return_tensors="pt")["pixel_values"]
    np.testing.assert_allclose(pixels, once, atol=1e-6)

    with torch.no_grad():
        theirs = model(inputs["input_ids"], pixel_values=once).logits[0]
        greedy = model.generate(
            inputs["input_ids"], pixel_values=once, max_new_tokens=6, use_cache=True
        )[0, len(ids) :]
    logits = our_logits(writer, ids, frames)
    np.testing.assert_allclose(logits, theirs, atol=5e-3)
    in_bfloat16 = LocalWriter(writer.spec, writer.params, writer.chat)
    [sentence] = in_bfloat16.write(frames, question, start="A", max_tokens=6)
    assert sentence.text == "A" + tokenizer.decode(greedy)
