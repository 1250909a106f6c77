import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from aiem_jax.backbones import families, pretrained
from aiem_jax.backbones.dinov2 import Dinov2Backbone
from aiem_jax.backbones.pretrained import load_text, load_vit
from aiem_jax.backbones.towers import TextEncoder, unit
from aiem_jax.errors import AiemError
from aiem_jax.settings import PAPER_CLIP

pytestmark = pytest.mark.usefixtures("exact_products")
TEXTS = ["cutting an onion", "a man, in a RED shirt, rides his horse!", "glowing"]


def check_vision(name, images, token_tolerance=1e-4):
    spec, params = load_vit(name, images.shape[1])
    tokens, pooled = pretrained.vision_module(spec).apply({"params": params}, images)
    stated = pretrained.read_json(name, "preprocessor_config.json")
    pixels = (
        torch.tensor((images / 255 - stated["image_mean"]) / stated["image_std"])
        .float()
        .permute(0, 3, 1, 2)
    )
    model = transformers.AutoModel.from_pretrained(name).eval()
    with torch.no_grad():
        if spec.family == "dinov2":
            theirs = model(pixels)
        else:
            theirs = model.vision_model(pixels, interpolate_pos_encoding=True)
        embedding = (
            model.visual_projection(theirs.pooler_output)
            if spec.family == "clip"
            else theirs.pooler_output
        )
    np.testing.assert_allclose(pooled, embedding, atol=1e-4, rtol=0)
    np.testing.assert_allclose(
        tokens, theirs.last_hidden_state[:, -spec.patches :], atol=token_tolerance, rtol=1e-4
    )


def their_embeddings(name, tokens, mask):
    model, family = (
        transformers.AutoModel.from_pretrained(name).eval(),
        pretrained.text_spec(name).family,
    )
    tokens, mask = torch.as_tensor(tokens), torch.as_tensor(mask)
    with torch.no_grad():
        if family == "bert":
            states = model(tokens, mask).last_hidden_state
            return ((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).numpy()
        pooled = model.text_model(tokens).pooler_output
        return (model.text_projection(pooled) if family == "clip" else pooled).numpy()


@pytest.mark.parametrize("size", [16, 28, 8], ids=["own size", "larger", "smaller"])
@pytest.mark.parametrize("family", ["clip", "clip_quick", "siglip", "dinov2"])
def test_vision_towers_match_transformers(towers, family, size):
    check_vision(
        towers[family],
        np.random.default_rng(0).integers(256, size=(2, size, size, 3), dtype=np.uint8),
    )


@pytest.mark.parametrize("family", ["clip", "clip_quick", "siglip", "bert"])
def test_text_towers_match_transformers(towers, family):
    spec, params = load_text(towers[family])
    lengths = np.array([16, 5, 9])
    mask = np.arange(16) < lengths[:, None]
    tokens = np.random.default_rng(0).integers(200, size=(3, 16))
    tokens[np.arange(16) >= lengths[:, None] - 1] = spec.vocabulary_size - 1  # the end token
    mine = pretrained.text_module(spec).apply({"params": params}, tokens, lengths)
    np.testing.assert_allclose(
        mine, their_embeddings(towers[family], tokens, mask), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("family", ["clip", "bert"])
def test_an_embedding_does_not_depend_on_the_other_phrases(towers, family):
    encoder = TextEncoder.load(towers[family])
    many = encoder.embed([*string.ascii_letters, *TEXTS])
    np.testing.assert_allclose(many[-1], encoder.embed(TEXTS[-1:])[0], atol=1e-5)


def test_half_precision_files_load(towers, tmp_path):
    shutil.copytree(towers["dinov2"], tmp_path / "half")
    transformers.AutoModel.from_pretrained(towers["dinov2"]).bfloat16().save_pretrained(
        tmp_path / "half"
    )
    half, full = (
        load_vit(name)[1]["patch"]["kernel"] for name in (str(tmp_path / "half"), towers["dinov2"])
    )
    assert half.dtype == np.float32
    np.testing.assert_allclose(half, full, rtol=1e-2)


def test_sharded_weights_load_as_one_file_does(towers, tmp_path):
    folder = shutil.copytree(towers["clip"], tmp_path / "sharded")
    (folder / "model.safetensors").unlink()
    with pytest.raises(AiemError, match=r"has neither model\.safetensors nor"):
        load_vit(str(folder))
    transformers.AutoModel.from_pretrained(towers["clip"]).save_pretrained(
        folder, max_shard_size="20KB"
    )
    assert len(pretrained.fetch(str(folder))) > 3
    for load in (load_vit, load_text):
        np.testing.assert_equal(load(str(folder))[1], load(towers["clip"])[1])
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "../model.safetensors"}}))
    with pytest.raises(AiemError, match="must name files beside it"):
        load_vit(str(folder))


def test_the_papers_clip_is_read_from_its_own_config_once_that_is_here(
    towers, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(towers["clip_quick"], PAPER_CLIP)
    monkeypatch.setattr(
        pretrained, "read_json", lambda name, file: json.loads(Path(name, file).read_text())
    )
    assert pretrained.vit_spec(PAPER_CLIP) == pretrained.vit_spec(towers["clip_quick"])


def test_clips_older_config_sections_count_as_in_transformers(tmp_path):
    section = {"hidden_size": 24, "hidden_act": "gelu"}
    config = {"model_type": "clip", "text_config": {"hidden_size": 16}, "text_config_dict": section}
    (tmp_path / "config.json").write_text(json.dumps(config | {"vision_config_dict": None}))
    theirs = transformers.CLIPConfig.from_pretrained(tmp_path).text_config
    stack = pretrained.text_spec(str(tmp_path)).stack
    assert (
        (stack.width, stack.activation) == (theirs.hidden_size, theirs.hidden_act) == (24, "gelu")
    )


def test_a_users_backbone_is_known_once_registered_and_its_version_counts(
    towers, tmp_path, monkeypatch
):
    class Mine(Dinov2Backbone):
        family = "mine"

    monkeypatch.setattr(families, "_added", {})
    folder = str(shutil.copytree(towers["dinov2"], tmp_path / "mine"))
    config = Path(folder, "config.json")
    config.write_text(config.read_text().replace('"dinov2"', '"mine"'))
    with pytest.raises(AiemError, match=r"no backbone for mine models.*--code"):
        load_vit(folder)
    with pytest.raises(AiemError, match="is built in"):
        families.register_backbone(Dinov2Backbone())
    families.register_backbone(Mine())
    np.testing.assert_equal(load_vit(folder)[1], load_vit(towers["dinov2"])[1])
    before, Mine.version = pretrained.identity.__wrapped__(folder), 1
    assert pretrained.identity.__wrapped__(folder) != before


def test_wrong_models_are_named(towers, tmp_path):
    with pytest.raises(AiemError, match="is a bert model, which has no vision tower"):
        load_vit(towers["bert"])
    with pytest.raises(AiemError, match="neither a folder nor"):
        load_vit(str(tmp_path / "nowhere"))
    broken = shutil.copytree(towers["dinov2"], tmp_path / "broken")
    config = json.loads(Path(broken, "config.json").read_text())
    Path(broken, "config.json").write_text(json.dumps({**config, "num_hidden_layers": 3}))
    with pytest.raises(AiemError, match=r"has no tensor encoder\.layer\.2"):
        load_vit(str(broken))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("facebook/dinov2-small", 112),
        ("google/siglip-base-patch16-224", 224),
        ("google/siglip-base-patch16-224", 240),
    ],
)
def test_real_vision_weights_match_transformers(name, size):
    picture = Image.effect_mandelbrot((size, size), (-2, -1.5, 1, 1.5), 50).convert("RGB")
    # SigLIP's patch tokens reach 40, and PyTorch's own float32 ones are 8e-4 from its float64 ones.
    check_vision(name, np.array(picture)[None], 2e-3 if "siglip" in name else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "google/siglip-base-patch16-224"]
)
def test_real_text_weights_and_tokenizers_match_transformers(name):
    padding = {"padding": "max_length", "max_length": 64} if "siglip" in name else {"padding": True}
    encoded = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, return_attention_mask=True, **padding
    )
    theirs = their_embeddings(name, encoded["input_ids"], encoded["attention_mask"])
    np.testing.assert_allclose(TextEncoder.load(name).embed(TEXTS), unit(theirs), atol=1e-4, rtol=0)
