"""`aiem evaluate`: captions annotated videos and scores the result."""

import argparse
import dataclasses

from aiem_jax.cli import arguments
from aiem_jax.cli.score import add_report_arguments, labels_if_asked, print_scores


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
    from aiem_jax.metrics.breakdown import breakdown
    from aiem_jax.metrics.scorer import Scorer
    from aiem_jax.platform import hosts, outputs, runtime
    from aiem_jax.render import destinations, formats

    config, given = parse_overrides(args.overrides), arguments.inputs_of(args)
    inputs = [args.model, args.phrases, args.writer, args.code]
    inputs += arguments.annotation_inputs([*args.references, path_of(args.speech)])
    guard = outputs.Guard("evaluate", inputs, args.overwrite)
    format = destinations.predictions_format(args.predictions or "")
    kind = destinations.SUFFIXES[format]
    with runtime.joined(args.coordinator, args.processes, args.process_id):
        if args.predictions:
            hosts.on_first(lambda: guard.check(args.predictions, kind))
        captioner = Captioner.load(
            args.model,
            args.phrases,
            not args.no_retrieval,
            config,
            **arguments.writer_options(args),
        )
        predictions, references, skipped = caption_annotated(
            captioner, given, args.references, args.columns
        )

        def report() -> None:
            if args.predictions:  # first, so that a failure in scoring does not lose them
                bare = {
                    name: [dataclasses.replace(event, phrases=()) for event in events]
                    for name, events in predictions.items()
                }
                shown = predictions if args.show_phrases else bare
                guard.write_text(args.predictions, kind, formats.to_predictions(format, shown))
            with Scorer() as scorer:
                scores = scorer.score(predictions, references, args.protocol)
                parts = breakdown(scorer, predictions, references, args.protocol)
            labels = labels_if_asked(args, predictions, references)
            print_scores(scores.with_skipped(skipped), args, parts, labels)

        hosts.on_first(report)
    return 0
