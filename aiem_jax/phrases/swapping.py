"""Other phrases for a trained model, with no retraining."""

from aiem_jax.backbones.towers import TextEncoder
from aiem_jax.errors import AiemError
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.table import PhraseTable, read_list
from aiem_jax.platform import files


def table_for(path: files.PathLike, own: PhraseTable | None, model: str) -> PhraseTable:
    """A table folder, or a list that is embedded now, in the same space as the `model`'s own."""
    if own is None:
        raise AiemError(f"{model} is run without retrieval, so phrases would change nothing")
    if files.absolute(path).is_dir():
        table = PhraseTable.load(path)
    else:
        phrases = [Phrase(text, 1, None) for text in read_list(path)]
        table = PhraseTable.embed(phrases, TextEncoder.load(own.embedder))
    table.require_embedder(own.embedder, own.embedder_identity)
    return table
