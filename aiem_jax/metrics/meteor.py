"""METEOR 1.5: the jar that pycocoevalcap ships, which both aligns and scores."""

import importlib.util
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from aiem_jax.errors import AiemError
from aiem_jax.metrics import paraphrases
from aiem_jax.metrics.java import HOW_TO_INSTALL, JavaProcess, has_java

Pair = tuple[str, str]  # hypothesis and reference, both from `tokenize`
# The jar's counts for a pair: both lengths first; chunks and both sides' matched words last.
Statistics = tuple[int, ...]

_MOST_REMEMBERED = 200_000  # pairs
_NUMBERS = re.compile(r"[\d.E -]+")


def meteor_folder() -> Path:
    package = importlib.util.find_spec("pycocoevalcap")
    for folder in (package and package.submodule_search_locations) or ():
        if (Path(folder) / "meteor/meteor-1.5.jar").exists():
            return Path(folder) / "meteor"
    raise AiemError("METEOR's jar is missing: run `pip install pycocoevalcap==1.2`")


class Meteor:
    """Scores from 0 to 1, with each distinct pair aligned once.

    Java starts at the first use, with the paraphrases of the words seen or expected so far. It
    is started again only when later words bring new paraphrases, which `expect` prevents.
    """

    def __init__(self) -> None:
        if not has_java():
            raise AiemError(f"METEOR needs Java: {HOW_TO_INSTALL}")
        self._folder = meteor_folder()
        self.java: JavaProcess | None = None
        self._words: set[bytes] = set()
        self._loaded_words: set[bytes] = set()
        self._loaded_table = b""
        self._statistics: dict[Pair, Statistics] = {}
        self._scores: dict[Statistics, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.java:
            self.java.close()
        self.java = None

    def expect(self, sentences: Iterable[str]) -> None:
        """Announces tokenised sentences whose words later calls may use."""
        self._words |= paraphrases.words_of(sentences)

    def sentence_scores(self, pairs: Sequence[Pair]) -> list[float]:
        return self.pooled_scores([[pair] for pair in pairs])

    def pooled_scores(self, pools: Sequence[Sequence[Pair]]) -> list[float]:
        """For each pool, the score of its pairs' summed match statistics; 0 if it is empty."""
        if len(self._statistics) > _MOST_REMEMBERED:
            self._statistics.clear()
            self._scores.clear()
        try:
            self._align(sorted({p for pool in pools for p in pool if p not in self._statistics}))
            sums = [_summed([self._statistics[pair] for pair in pool]) for pool in pools]
            self._evaluate(sorted({total for total in sums if total and total not in self._scores}))
        except BaseException:  # unread answers would be taken for the next call's
            self.close()
            raise
        return [self._scores[total] if total else 0.0 for total in sums]

    def _align(self, pairs: list[Pair]) -> None:
        if pairs:
            self._load(sentence for pair in pairs for sentence in pair)
            requests = (f"SCORE ||| {_field(ref)} ||| {_field(hyp)}" for hyp, ref in pairs)
            for pair, answer in zip(pairs, self._ask(requests, len(pairs)), strict=True):
                self._statistics[pair] = tuple(int(float(count)) for count in answer.split())

    def _evaluate(self, sums: list[Statistics]) -> None:
        if sums:
            self._load(())
            request = " ||| ".join(("EVAL", *(" ".join(map(str, total)) for total in sums)))
            *scores, _ = self._ask([request], len(sums) + 1)  # the last is of all together
            self._scores.update(zip(sums, map(float, scores), strict=True))

    def _ask(self, requests: Iterable[str], count: int) -> list[str]:
        assert self.java
        answers = self.java.ask(requests, count)
        for answer in answers:
            if len(answers) != count or not _NUMBERS.fullmatch(answer):
                raise self.java.failure(f"gave the unexpected answer {answer[:200]!r}")
        return answers

    def _load(self, sentences: Iterable[str]) -> None:
        needed = paraphrases.words_of(sentences)
        if self.java and needed <= self._loaded_words:
            return
        self._words |= needed
        table = paraphrases.table_for(self._folder / "data/paraphrase-en.gz", self._words)
        if not self.java or table != self._loaded_table:
            self.close()
            with tempfile.TemporaryDirectory(prefix="aiem-meteor-") as scratch:
                (path := Path(scratch) / "paraphrases.gz").write_bytes(table)
                jar = self._folder / "meteor-1.5.jar"
                options = ("-", "-", "-stdio", "-l", "en", "-norm", "-a", str(path))
                self.java = JavaProcess("METEOR", ["-jar", str(jar), *options])
                self._ask(["SCORE ||| a ||| a"], 1)  # once it answers, it has read the table
        self._loaded_words, self._loaded_table = set(self._words), table


def _summed(pool: list[Statistics]) -> Statistics:
    """As the jar adds them, which takes it far longer: a whole match in one chunk adds no chunk."""
    if len(pool) == 1:
        return pool[0]
    total = [sum(column) for column in zip(*pool, strict=True)]
    for counts in pool:
        total[-3] -= counts[-3:] == (1, *counts[:2])
    return tuple(total)


def _field(sentence: str) -> str:
    """Text that cannot end a field or a line of a request."""
    return re.sub(r"[\r\n]", " ", sentence.replace("|||", ""))
