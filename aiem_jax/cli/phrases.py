"""`aiem phrases`: captions, subtitles and lists in, a table of action phrases out.

The table keeps the phrases of a `--list` first, and then the most frequent others. `--subtitles`
are `ID.csv` files of `start,end,text`, or one JSON file of up to 16 GB, and each video gives its
main action. The rules read a text's first 400 words, and a server gets its first 1,000.

A `--captions` file with a name such as `val` or `test` needs `--allow-validation`.
"""

import argparse
import logging
from collections.abc import Callable, Iterable, Sequence

from tqdm import tqdm

from aiem_jax.annotations.ids import bare_id
from aiem_jax.cli import arguments
from aiem_jax.errors import AiemError
from aiem_jax.phrases import corpus, prompts, rules

log = logging.getLogger(__name__)

Writer = Callable[[Sequence[str], prompts.Prompt], list[list[str]]]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def paths(flag: str, help: str) -> None:
        parser.add_argument(flag, nargs="+", action="extend", default=[], metavar="PATH", help=help)

    paths("--captions", "training annotations, in any layout that --train reads")
    paths("--subtitles", "HowTo100M subtitles: CSV files, a folder of them, or one JSON")
    paths("--list", "phrases to take as they are, one a line")
    paths("--exclude", "validation annotations; no text of their videos is used")
    arguments.add_columns(parser)
    add = parser.add_argument
    add("--out", metavar="DIR", help="the table to write (default: only print the phrases)")
    add(
        "--embedder",
        default="sentence-transformers/all-MiniLM-L6-v2",
        help="a Hugging Face name or a folder (default: %(default)s)",
    )
    add(
        "--most",
        type=_positive,
        default=corpus.MOST_PHRASES,
        help="how many phrases to keep (default: %(default)s)",
    )
    add(
        "--writer",
        choices=["rules", "server", "none"],
        help="none keeps whole captions (default: server with --server, else rules)",
    )
    add("--allow-validation", action="store_true", help="take captions that seem to be held out")
    add = parser.add_argument_group("an OpenAI-compatible server as the writer").add_argument
    add("--server", metavar="URL", help="such as http://localhost:8000/v1")
    add("--server-model", metavar="NAME", help="the model, as the server calls it")
    add("--api-key-env", metavar="NAME", help="the variable that holds its key (default: no key)")
    add("--concurrency", type=_positive, default=16, help="requests at once (default: %(default)s)")
    add("--no-examples", action="store_true", help="send the paper's prompts with no examples")


def run(args: argparse.Namespace) -> int:
    from aiem_jax.data import phrase_sources as sources
    from aiem_jax.phrases.table import PhraseTable, read_list, require_replaceable

    if not (args.captions or args.subtitles or args.list):
        raise AiemError("give --captions, --subtitles or --list")
    write = _writer(args)
    if args.out:
        require_replaceable(args.out, [*args.captions, *args.subtitles, *args.list, *args.exclude])
    for path in args.captions:
        if not args.allow_validation and (sign := sources.held_out_sign(path)):
            raise AiemError(
                f"{path} seems to hold validation text ({sign}), which would inflate scores. "
                "Give it to --exclude, or pass --allow-validation if it is not held out."
            )
    held_out = sources.held_out_ids(args.exclude, args.columns)
    listed = [phrase for path in args.list for phrase in read_list(path)]
    captions = _without(
        held_out,
        (sources.read_captions(path, args.columns) for path in dict.fromkeys(args.captions)),
    )
    subtitles = _without(held_out, map(sources.read_subtitles, dict.fromkeys(args.subtitles)))
    if not args.exclude and (subtitles or len(args.captions) > 1):
        log.warning("Data sets share videos: name your validation files with --exclude.")
    if args.out:  # a wrong name should fail before hours of writing
        from aiem_jax.backbones.towers import TextEncoder

        encoder = TextEncoder.load(args.embedder)

    written: list[tuple[str, list[str]]] = []
    for texts, prompt in (captions, prompts.CAPTION), (subtitles, prompts.SUBTITLES):
        if texts:
            videos, sentences = zip(*texts, strict=True)
            written += zip(videos, write(sentences, prompt), strict=True)
    phrases = corpus.collect(written, args.most, listed)
    if not phrases:
        raise AiemError("the sources gave no phrases")
    log.info(
        "Kept %s phrases from %s texts.", f"{len(phrases):,}", f"{len(written) + len(listed):,}"
    )
    if args.out:
        PhraseTable.embed(phrases, encoder, (video for video, _ in written)).save(args.out)
        print(args.out)
    else:
        print("\n".join(phrase.text for phrase in phrases))
    return 0


def _without(
    held_out: set[str], sources: Iterable[Iterable[tuple[str, str]]]
) -> list[tuple[str, str]]:
    banned = {bare_id(video) for video in held_out}
    texts = [(video, text) for source in sources for video, text in source if text]
    if left_out := {video for video, _ in texts if bare_id(video) in banned}:
        log.info("Left out %s validation videos.", f"{len(left_out):,}")
    return [(video, text) for video, text in texts if video not in left_out]


def _writer(args: argparse.Namespace) -> Writer:
    name = args.writer or ("server" if args.server else "rules")
    if name != "server" and (args.server or args.server_model or args.api_key_env):
        raise AiemError(f"the writer is '{name}', so the server's options would go unused")
    if name == "none":
        if args.subtitles:
            raise AiemError("--writer none keeps whole captions; subtitles need a writer")
        return lambda texts, _: [[text] for text in texts]
    if name == "rules":
        return _by_rules
    if not (args.server and args.server_model):
        raise AiemError("a server needs both --server URL and --server-model NAME")

    from aiem_jax.phrases.client import key_in, require_url
    from aiem_jax.phrases.server import PhraseServer

    require_url(args.server)
    key = key_in(args.api_key_env)
    return PhraseServer(
        args.server, args.server_model, key, args.concurrency, with_examples=not args.no_examples
    ).write


def _by_rules(texts: Sequence[str], prompt: prompts.Prompt) -> list[list[str]]:
    write = rules.main_phrases if prompt is prompts.SUBTITLES else rules.action_phrases
    return [write(text) for text in tqdm(texts, "writing", unit="text", delay=2, disable=None)]
