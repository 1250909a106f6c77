"""From captioned images to all that a pretraining stage reads.

The first stage treats an image as a video of one frame and one event. Only the decoder passes to
the second stage. A caption is skipped if it is longer than `pretrain.caption_tokens`, or than 99%
of the others. Neither stage retrieves phrases or validates.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.data.images.image_text import ImageText
from aiem_jax.data.images.views import Blank, Pixels, Pool, Views
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.order import shuffled
from aiem_jax.data.prepare import Images
from aiem_jax.errors import AiemError
from aiem_jax.online.pretrain.simulated import SimulatedVideos
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.text_decoder import vocabulary_for
from aiem_jax.online.time_tokens.composition import TimeTokenComposition
from aiem_jax.online.time_tokens.examples import PACKED_MULTIPLE
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.platform import files, hosts
from aiem_jax.text.time_tokens import time_format

SURVEYED_IMAGES = 10_000  # whose captions give a fresh vocabulary, and the targets' length
KEPT_CAPTIONS = 0.99  # every target is padded for the longest caption, so the rare long ones go
log = logging.getLogger(__name__)


def prepare_images(
    settings: OnlineSettings,
    images: Images,
    workdir: epath.Path,
    tokenizer: str | None = None,
    rehearse: Callable[[SimulatedVideos], None] = lambda _: None,
) -> tuple[SimulatedVideos, dict[str, str]]:
    """Also gives `Prepared.fingerprint`. `tokenizer` is that of an earlier stage, as JSON.

    If any image must be encoded, `rehearse` first sees the result with tokens that are all zero.
    """
    settings = settings.for_stage()
    store = files.absolute(settings.data.store or workdir / "store")
    pretrained.configured_vit(settings)
    reads = InputSpec(pretrained.identity(settings.vision.name))

    source = ImageText(images.paths, settings, store)
    captions, bins = _survey(source, settings.data.readers), time_format(settings.time).bins
    vocabulary = vocabulary_for(settings, captions, bins, tokenizer)
    lengths = [len(vocabulary.encode(caption)) for caption in captions]
    usual = int(np.quantile(lengths, KEPT_CAPTIONS, method="higher"))
    longest = min(usual, settings.pretrain.caption_tokens)
    events = settings.pretrain.most_images * (2 + longest)
    settings = settings.override(
        {"pretrain.caption_tokens": longest, "decoder.max_tokens": max(5, events + 1)}
    )
    packed = events + settings.time.segments
    sizes = sizes_of(settings, vocabulary.ids, events + 1, packed + -packed % PACKED_MULTIPLE)
    model = TimeTokenComposition(settings, sizes, reads, vocabulary)

    def before_encoding() -> None:
        rehearse(SimulatedVideos(source, Blank(settings), model))

    views: Views = Pixels(settings.vision.frame_size)
    if stored := settings.data.store_tokens:
        views = Pool(source, settings, store, before_encoding)
    log.info("Prepared %s images, with captions of up to %d tokens", f"{len(source):,}", longest)
    fingerprint = {
        "--images": source.fingerprint,
        "vision.name": reads.vit_identity,
        "data.store_tokens": str(stored),  # a pool gives other frames than fresh pixels do
    }
    return SimulatedVideos(source, views, model), model.fingerprint | fingerprint


def _survey(source: ImageText, readers: int) -> list[str]:
    """The captions of some images: the same ones for any seed, and on any number of hosts."""
    count = min(len(source), SURVEYED_IMAGES)
    mine = [shuffled(number, len(source), "survey") for number in hosts.share(range(count))]
    with ThreadPoolExecutor(readers) as pool:
        found = list(pool.map(lambda index: source.read(index).captions, mine))
    captions = sorted(text for part in hosts.gather(found) for texts in part for text in texts)
    if not captions:
        raise AiemError("the captions of --images are empty, or are not UTF-8 text")
    return captions
