"""Has a language model write the phrases, through an OpenAI-compatible server.

The prompts are those of the AIEM paper's appendix A.3, with four examples added. An answer must
start with an -ing word, and have at most six words and no digits. Whole answers are kept in
`~/.cache/aiem/phrase_answers`, so the same command asks only for the rest. The command fails if 20
texts in a row, or most texts, are refused or get an empty or cut-off answer.
"""

import json
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from aiem_jax.errors import AiemError
from aiem_jax.phrases.answers import without_thoughts
from aiem_jax.phrases.client import Chat, NoAnswer, Refused
from aiem_jax.phrases.prompts import Prompt, parse_answer
from aiem_jax.platform import files

log = logging.getLogger(__name__)

_ANSWER_TOKENS = 32
_FAILURES_IN_A_ROW = 20  # so many are a fault of the set-up, not of the texts
_LOG_VERSION = 1


@dataclass(frozen=True)
class PhraseServer:
    url: str = field(repr=False)
    model: str
    api_key: str | None = field(default=None, repr=False)
    concurrency: int = 16
    retries: int = 5
    timeout: float = 120.0
    with_examples: bool = True

    @property
    def answers_file(self) -> Path:
        """By model, not by address: a restarted job often finds its server somewhere else."""
        name = files.digest(_LOG_VERSION, self.model)
        return Path(files.cache_folder()) / "phrase_answers" / f"{name}.jsonl"

    def write(self, texts: Sequence[str], prompt: Prompt) -> list[list[str]]:
        """Each text's phrases. Answers are stored as they come, and never asked for again."""
        keys = [files.digest(prompt.messages(text, self.with_examples)) for text in texts]
        questions = dict(zip(keys, texts, strict=True))
        answers = {key: text for key, text in _stored(self.answers_file) if key in questions}
        if answers:
            log.info("Reusing %s answers from %s", f"{len(answers):,}", self.answers_file)
        if missing := {key: text for key, text in questions.items() if key not in answers}:
            self.answers_file.parent.mkdir(parents=True, exist_ok=True)
            with self.answers_file.open("a", encoding="utf-8") as store:
                store.write("\n")  # ends a line that a killed run left open
                failures = self._ask_all(missing, prompt, answers, store)
            if failures:
                summary = f"{len(failures):,} of {len(questions):,} texts got no answer"
                if len(failures) > len(answers):
                    raise AiemError(f"{summary}: {failures[0]}")
                log.warning("%s, and a rerun asks for them again: %s", summary, failures[0])
        phrases = {key: parse_answer(answer) for key, answer in answers.items()}
        rejected = [answers[key] for key in questions if key in answers and not phrases[key]]
        log.info(
            "%s: %s answers accepted, %s rejected as off-format%s",
            self.model,
            f"{len(answers) - len(rejected):,}",
            f"{len(rejected):,}",
            f" (the first: {rejected[0][:60]!r})" if rejected else "",
        )
        return [phrases.get(key, []) for key in keys]

    def _ask_all(
        self, texts: dict[str, str], prompt: Prompt, answers: dict[str, str], store: TextIO
    ) -> list[AiemError]:
        """Adds to `answers` and `store`, and gives the failures that it went on after."""
        chat = Chat(self.url, self.api_key, self.retries, self.timeout)
        failures: list[AiemError] = []
        lock, in_a_row = threading.Lock(), 0
        stopped = threading.Event()

        def work(key: str) -> None:
            nonlocal in_a_row
            if stopped.is_set():
                return
            try:
                answer = self._ask(chat, texts[key], prompt)
            except AiemError as error:
                with lock:
                    in_a_row += 1
                    if isinstance(error, Refused | NoAnswer) and in_a_row < _FAILURES_IN_A_ROW:
                        failures.append(error)  # as for a text longer than the model's context
                        return
                stopped.set()
                raise AiemError(
                    f"{str(error).rstrip('.')}. Answers so far are stored, and the same command "
                    "goes on from there."
                ) from None
            with lock:
                answers[key], in_a_row = answer, 0
                print(json.dumps([key, answer]), file=store, flush=True)

        # Unlike an executor's threads, these do not hold up Ctrl-C.
        with closing(chat), ThreadPool(min(self.concurrency, len(texts))) as pool:
            done = pool.imap_unordered(work, texts)
            for _ in tqdm(done, "asking", len(texts), unit="text", disable=None):
                pass
        return failures

    def _ask(self, chat: Chat, text: str, prompt: Prompt) -> str:
        messages = prompt.messages(text, self.with_examples)
        answer = chat.ask(self.model, messages, _ANSWER_TOKENS, temperature=0)
        if answer.cut_off:
            raise NoAnswer(f"{self.model} at {chat.name} was cut off before its answer ended")
        return answer.text


def _stored(path: Path) -> Iterator[tuple[str, str]]:
    if not path.exists():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                key, answer = json.loads(line)
            except (TypeError, ValueError):  # empty, or torn by a kill: that text is asked again
                continue
            # Version 0.2 also stored thoughts, and answers that were empty or cut off.
            if answer and not answer.endswith("[cut off]") and without_thoughts(answer) == answer:
                yield key, answer
