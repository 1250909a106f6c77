"""`aiem evaluate`: captions annotated videos and scores the result."""

import argparse
import json

from aiem_jax.cli import arguments
from aiem_jax.cli.score import add_report_arguments, print_scores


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
        "--predictions", metavar="FILE", help="also write the captions, for aiem score"
    )
    arguments.add_overwrite(parser)
    arguments.add_columns(parser)
    add_report_arguments(parser)
    arguments.add_processes(parser)
    arguments.add_writer(parser)
    arguments.add_model_config(parser)


def run(args: argparse.Namespace) -> int:
    from aiem_jax import Captioner
    from aiem_jax.config import parse_overrides
    from aiem_jax.data.splits import Inputs
    from aiem_jax.metrics.breakdown import breakdown
    from aiem_jax.metrics.scorer import Scorer
    from aiem_jax.metrics.submission import submission
    from aiem_jax.platform import hosts, outputs, runtime
    from aiem_jax.systems.evaluation import caption_annotated

    config = parse_overrides(args.overrides)
    inputs = [args.model, args.phrases, args.writer, *args.references]
    targets = [args.predictions] if args.predictions else []
    with runtime.joined(args.coordinator, args.processes, args.process_id):
        hosts.on_first(lambda: outputs.check_files(targets, ".json", inputs, args.overwrite))
        captioner = Captioner.load(
            args.model,
            args.phrases,
            not args.no_retrieval,
            config,
            **arguments.writer_options(args),
        )
        predictions, references, skipped = caption_annotated(
            captioner, Inputs(args.videos, args.features, args.fps), args.references, args.columns
        )

        def report() -> None:
            if args.predictions:  # first, so that a failure in scoring does not lose them
                text = json.dumps(submission(predictions), indent=1) + "\n"
                outputs.write_text(args.predictions, ".json", text)
            with Scorer() as scorer:
                scores = scorer.score(predictions, references, args.protocol)
                parts = breakdown(scorer, predictions, references, args.protocol)
            print_scores(scores.with_skipped(skipped), args, parts)

        hosts.on_first(report)
    return 0
