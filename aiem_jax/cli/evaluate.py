"""`aiem evaluate`: captions annotated videos and scores the result."""

import argparse
import json

from aiem_jax.cli import arguments
from aiem_jax.cli.score import add_report_arguments, print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an exported folder, or zero-shot")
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
    add_report_arguments(parser)
    arguments.add_processes(parser)


def run(args: argparse.Namespace) -> int:
    from aiem_jax import Captioner
    from aiem_jax.data.splits import Inputs
    from aiem_jax.errors import AiemError
    from aiem_jax.metrics.breakdown import breakdown
    from aiem_jax.metrics.scorer import Scorer
    from aiem_jax.metrics.submission import submission
    from aiem_jax.platform import files, hosts, runtime
    from aiem_jax.systems.evaluation import caption_annotated

    if args.predictions and files.absolute(args.predictions) in map(
        files.absolute, args.references
    ):
        raise AiemError(f"--predictions would overwrite the references in {args.predictions}")
    with runtime.joined(args.coordinator, args.processes, args.process_id):
        captioner = Captioner.load(args.model, args.phrases, retrieve=not args.no_retrieval)
        predictions, references = caption_annotated(
            captioner, Inputs(args.videos, args.features), args.references
        )

        def report() -> None:
            with Scorer() as scorer:
                scores = scorer.score(predictions, references, args.protocol)
                parts = breakdown(scorer, predictions, references, args.protocol)
            print_scores(scores, args, parts)
            if args.predictions:
                files.write_text(
                    args.predictions, json.dumps(submission(predictions), indent=1) + "\n"
                )

        hosts.on_first(report)
    return 0
