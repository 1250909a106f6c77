"""Has a language model write the phrases, through an OpenAI-compatible server."""

import asyncio
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import openai
from tqdm import tqdm

from aiem_jax.errors import AiemError
from aiem_jax.phrases.client import connect, failure, reading_reply
from aiem_jax.phrases.prompts import Prompt, parse_answer
from aiem_jax.platform import files

log = logging.getLogger(__name__)

_ANSWER_TOKENS = 32
_REFUSALS_IN_A_ROW = 20  # so many are a fault of the set-up, not of the texts
_LOG_VERSION = 1


@dataclass(frozen=True)
class PhraseServer:
    url: str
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
                answers |= asyncio.run(self._ask_all(missing, prompt, store))
        phrases = {key: parse_answer(answer) for key, answer in answers.items()}
        rejected = [answers[key] for key in questions if key in answers and not phrases[key]]
        log.info(
            "%s: %s answers accepted, %s rejected as off-format%s, %s texts refused",
            self.model,
            f"{len(answers) - len(rejected):,}",
            f"{len(rejected):,}",
            f" (the first: {rejected[0][:60]!r})" if rejected else "",
            f"{len(questions) - len(answers):,}",
        )
        return [phrases.get(key, []) for key in keys]

    async def _ask_all(
        self, texts: dict[str, str], prompt: Prompt, store: TextIO
    ) -> dict[str, str]:
        answers: dict[str, str] = {}
        waiting = iter(texts.items())
        refusals = 0

        async def work(client: openai.AsyncOpenAI, bar: tqdm) -> None:
            nonlocal refusals
            for key, text in waiting:
                try:
                    answers[key] = await self._ask(
                        client, prompt.messages(text, self.with_examples)
                    )
                except openai.BadRequestError:  # as for a text longer than the model's context
                    refusals += 1
                    if refusals >= _REFUSALS_IN_A_ROW:
                        raise
                else:
                    refusals = 0
                    print(json.dumps([key, answers[key]]), file=store, flush=True)
                bar.update()

        client = connect(openai.AsyncOpenAI, self.url, self.api_key, self.retries, self.timeout)
        try:
            with tqdm(desc="asking", total=len(texts), unit="text", disable=None) as bar:
                async with client, asyncio.TaskGroup() as group:
                    for _ in range(min(self.concurrency, len(texts))):
                        group.create_task(work(client, bar))
        except ExceptionGroup as failures:
            error = failures.exceptions[0]
            if not isinstance(error, openai.OpenAIError):
                raise error from None
            raise AiemError(
                f"{failure(self.url, error)} Answers so far are stored, and the same command goes "
                "on from there."
            ) from None
        return answers

    async def _ask(self, client: openai.AsyncOpenAI, messages: list[Any]) -> str:
        with reading_reply(self.url):
            reply = await client.chat.completions.create(
                model=self.model, messages=messages, temperature=0, max_tokens=_ANSWER_TOKENS
            )
            choice = reply.choices[0]
            answer = (choice.message.content or "").strip()
        # The mark fails the format, so half a phrase is never accepted.
        return f"{answer} [cut off]" if choice.finish_reason == "length" else answer


def _stored(path: Path) -> Iterator[tuple[str, str]]:
    if not path.exists():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                key, answer = json.loads(line)
            except (TypeError, ValueError):  # empty, or torn by a kill: that text is asked again
                continue
            yield key, answer
