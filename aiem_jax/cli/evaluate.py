"""`aiem evaluate`: captions annotated videos and scores the result."""

import argparse
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from aiem_jax.cli import arguments
from aiem_jax.cli.score import Details, add_report_arguments, labels_if_asked, print_scores
from aiem_jax.errors import AiemError

if TYPE_CHECKING:
    from aiem_jax import Captioner
    from aiem_jax.annotated import Evaluation
    from aiem_jax.platform.outputs import Guard

MOST_SHORTER_DELAYS = 4  # that --plot-delay scores; each captions all videos again


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an exported folder, hf://OWNER/NAME, or zero-shot"
    )
    arguments.add_inputs(parser)
    parser.add_argument(
        "--references",
        required=True,
        metavar="FILE",
        nargs="+",
        action="extend",
        help="a file for each set of annotators",
    )
    parser.add_argument(
        "--phrases", metavar="FILE|DIR", help="a list or a table, in place of the model's"
    )
    parser.add_argument(
        "--no-retrieval", action="store_true", help="run a trained model without phrases"
    )
    parser.add_argument(
        "--predictions", metavar="FILE", help="also write the captions: .json, .jsonl, .csv or .txt"
    )
    parser.add_argument(
        "--plot-delay", metavar="FILE", help="also score shorter delays: .svg, .pdf or .png"
    )
    arguments.add_show_phrases(parser)
    arguments.add_overwrite(parser)
    arguments.add_columns(parser)
    add_report_arguments(parser)
    arguments.add_processes(parser)
    arguments.add_writer(parser)
    arguments.add_model_config(parser)


def run(args: argparse.Namespace) -> int:
    from aiem_jax import Captioner
    from aiem_jax.annotated import caption_annotated
    from aiem_jax.config import parse_overrides
    from aiem_jax.data.transcripts import path_of
    from aiem_jax.platform import hosts, outputs, runtime

    config, given = parse_overrides(args.overrides), arguments.inputs_of(args)
    inputs = [args.model, args.phrases, args.writer, args.code]
    inputs += arguments.annotation_inputs([*args.references, path_of(args.speech)])
    guard, targets = outputs.Guard("evaluate", inputs, args.overwrite), _kinds_of_outputs(args)

    def load(more: Mapping[str, float]) -> Captioner:
        keys, options = {**config, **more}, arguments.writer_options(args)
        return Captioner.load(args.model, args.phrases, not args.no_retrieval, keys, **options)

    def evaluate(captioner: Captioner) -> "Evaluation":
        return caption_annotated(captioner, given, args.references, args.columns)

    with runtime.joined(args.coordinator, args.processes, args.process_id):
        for target, kind in targets.items():
            hosts.on_first(functools.partial(guard.check, target, kind))
        captioner = load({})
        *shorter, usual = _delays(captioner) if args.plot_delay else [0.0]
        whole = evaluate(captioner)
        hosts.on_first(lambda: _write_predictions(args, guard, whole))  # before anything can fail
        by_delay = {own: evaluate(load({"decode.delay_seconds": own})) for own in shorter}
        hosts.on_first(lambda: _report(args, guard, whole, by_delay | {usual: whole}))
    return 0


def _kinds_of_outputs(args: argparse.Namespace) -> dict[str, str]:
    """See `Guard`. A name that suits no format is refused."""
    from aiem_jax.render import delays, destinations

    kinds = {}
    if args.predictions:
        format = destinations.predictions_format(args.predictions)
        kinds[args.predictions] = destinations.SUFFIXES[format]
    if args.plot_delay:
        kinds[args.plot_delay] = f".{delays.plot_format(args.plot_delay)}"
    return kinds


def _delays(captioner: "Captioner") -> list[float]:
    """Those to score, in seconds. The last is the model's own."""
    from aiem_jax.online.settings import OnlineSettings

    settings = getattr(captioner.model, "settings", None)
    if not (captioner.reads and isinstance(settings, OnlineSettings) and settings.scores_spans):
        raise AiemError("--plot-delay needs a model that scores spans, such as `small`")
    usual = settings.decode.delay_seconds or settings.spans.delay_seconds
    step = settings.time.frame_seconds
    shorter = [usual - frames * step for frames in range(settings.wait - 1, 0, -1)]
    return [*shorter[:: math.ceil(len(shorter) / MOST_SHORTER_DELAYS) or 1], usual]


def _write_predictions(args: argparse.Namespace, guard: "Guard", evaluation: "Evaluation") -> None:
    from aiem_jax.render import destinations, formats

    if not args.predictions:
        return
    predictions, _, _ = evaluation
    if not args.show_phrases:
        predictions = {
            name: [dataclasses.replace(event, phrases=()) for event in events]
            for name, events in predictions.items()
        }
    format = destinations.predictions_format(args.predictions)
    text = formats.to_predictions(format, predictions)
    guard.write_text(args.predictions, destinations.SUFFIXES[format], text)


def _report(
    args: argparse.Namespace,
    guard: "Guard",
    evaluation: "Evaluation",
    by_delay: Mapping[float, "Evaluation"],
) -> None:
    from aiem_jax.metrics.breakdown import breakdown
    from aiem_jax.metrics.scorer import Scorer
    from aiem_jax.render import delays

    (predictions, references, skipped), rows = evaluation, []
    with Scorer() as scorer:
        scores = scorer.score(predictions, references, args.protocol)
        parts = breakdown(scorer, predictions, references, args.protocol)
        for seconds, (said, true, _) in by_delay.items() if args.plot_delay else ():
            own = scorer.score(said, true, args.protocol)
            rows.append({"delay_seconds": seconds, **own.delays, **own.overall})
    details = Details(parts, labels_if_asked(args, predictions, references), rows)
    print_scores(scores.with_skipped(skipped), args, details)
    if args.plot_delay:
        format = delays.plot_format(args.plot_delay)
        guard.write(args.plot_delay, f".{format}", [delays.to_plot(rows, format)])
