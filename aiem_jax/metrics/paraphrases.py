"""METEOR's paraphrase table, cut down to the entries that given sentences can use.

Loading all 5.3 million entries is most of METEOR's start-up time and memory. An entry with a word
that no sentence holds can never match, so leaving it out changes no score.
"""

import gzip
import itertools
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiem_jax.errors import AiemError

_BLOCK_BYTES = 1 << 18

# METEOR cuts words further at punctuation, so only runs of letters and digits are compared.
_PUNCTUATION_TO_SPACE = bytes(b if bytes([b]).isalnum() else ord(" ") for b in range(256))


def words_of(sentences: Iterable[str]) -> set[bytes]:
    """Every run of letters and digits that METEOR may see after normalising the sentences."""
    text = " ".join(sentences).lower().encode()
    acronyms = text.replace(b".", b"")  # u.s. becomes us
    return set((text + b" " + acronyms).translate(_PUNCTUATION_TO_SPACE).split())


def write_usable(table: Path, words: set[bytes], target: Path) -> int:
    """Copies the entries made only of `words`, in their order, and returns their number."""

    def usable(phrases: Iterable[bytes]) -> set[bytes]:
        return {
            phrase
            for phrase in set(phrases)
            if words.issuperset(phrase.translate(_PUNCTUATION_TO_SPACE).split())
        }

    count = 0
    with gzip.open(target, "wb", compresslevel=1) as out:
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
            count += len(kept)
    return count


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
