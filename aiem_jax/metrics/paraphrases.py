"""METEOR's paraphrase table, cut down to the entries that given sentences can use.

Loading all 5.3 million entries is most of METEOR's start-up time and memory. An entry with a word
that no sentence holds can never match, so leaving it out changes no score.
"""

import gzip
import io
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from aiem_jax.errors import AiemError
from aiem_jax.platform import files

_BLOCK_BYTES = 1 << 18

# METEOR cuts words further at punctuation, so only runs of letters and digits are compared.
_PUNCTUATION_TO_SPACE = bytes(b if bytes([b]).isalnum() else ord(" ") for b in range(256))


def words_of(sentences: Iterable[str]) -> set[bytes]:
    """Every run of letters and digits that METEOR may see after normalising the sentences."""
    text = " ".join(sentences).lower().encode()
    acronyms = text.replace(b".", b"")  # u.s. becomes us
    return set((text + b" " + acronyms).translate(_PUNCTUATION_TO_SPACE).split())


def table_for(table: Path, words: set[bytes]) -> bytes:
    """A gzipped table that has at least the entries made only of `words`.

    Cutting takes seconds, and one data set is scored again and again. So the last cut is kept, and
    is used or widened, unless it is for far more words and would be slow to load.
    """
    kept, source = files.cache_folder() / "paraphrases.npz", str(files.stamp(os.fspath(table)))
    with suppress(Exception):  # it is absent, or its checksums show damage
        last = np.load(io.BytesIO(kept.read_bytes()))
        if last["source"] == source and len(known := last["words"].tolist()) <= 2 * len(words):
            if words.issubset(known):
                return last["table"].tobytes()
            words = words.union(known)
    cut = _cut(table, words)
    with suppress(OSError), files.whole_file(kept) as file:  # the cache may be read-only
        np.savez(file, source=source, words=sorted(words), table=np.frombuffer(cut, np.uint8))
    return cut


def _cut(table: Path, words: set[bytes]) -> bytes:
    """The entries made only of `words`, in their order. The same entries give the same bytes."""

    def usable(phrases: Iterable[bytes]) -> set[bytes]:
        return {
            phrase
            for phrase in set(phrases)
            if words.issuperset(phrase.translate(_PUNCTUATION_TO_SPACE).split())
        }

    with gzip.GzipFile(fileobj=(cut := io.BytesIO()), mode="wb", compresslevel=1, mtime=0) as out:
        for lines in _whole_entries(table):  # three lines each: probability, phrase, paraphrase
            phrases = lines[1::3]
            is_usable = map(usable(phrases).__contains__, phrases)
            starts = list(itertools.compress(range(0, len(lines), 3), is_usable))
            paraphrases = usable(lines[start + 2] for start in starts)
            kept = [
                b"%s\n%s\n%s\n" % (*lines[s : s + 3],)
                for s in starts
                if lines[s + 2] in paraphrases
            ]
            out.write(b"".join(kept))
    return cut.getvalue()


def _whole_entries(table: Path) -> Iterator[list[bytes]]:
    """Lines by the block. A thread unzips the next one meanwhile, in one call without the GIL."""
    stream = zlib.decompressobj(wbits=31)
    with table.open("rb") as file, ThreadPoolExecutor(1) as unzipper:
        rest, upcoming = b"", unzipper.submit(stream.decompress, file.read(_BLOCK_BYTES))
        while block := upcoming.result():
            upcoming = unzipper.submit(stream.decompress, file.read(_BLOCK_BYTES))
            lines = (rest + block).split(b"\n")
            whole = (len(lines) - 1) // 3 * 3
            rest = b"\n".join(lines[whole:])
            yield lines[:whole]
    if not stream.eof:
        raise AiemError(f"{table} is cut short: reinstall pycocoevalcap")
