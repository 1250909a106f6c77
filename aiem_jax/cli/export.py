"""`aiem export`: writes a checkpoint as a self-contained model folder.

The export keeps the thresholds that validation chose, and drops machine settings such as `mesh.*`.
For `base`, `--step` counts the writer's steps. A two-stage run must have finished, and takes no
number.

The folder holds these files:

- `README.md` is a model card, with the validation scores.
- `model.json` has the `format_version`, every config key, the `facts` that were learned from the
  data, and checksums.
- `weights/` is an Orbax checkpoint with the trees `captioner` and `vit`.
- `vit.json` is the image encoder's architecture.
- `tokenizer.json` is the text vocabulary. BOS, EOS and the time tokens come after its tokens.
- `phrases/` is the phrase table.
- Each `NAME.npy` is another array, such as feature statistics.
- `.aiem-written` has each file's digest, so that an edited export is never replaced.

For `small`, the tree `captioner` has `decoder`, `finder` and, if the model names frames, `namer`.
`large` adds `reducer` and `decoder_adapters`. `base` adds `adapters` and `writer`, whose tokenizer
is the bytes in `writer_tokenizer.npy`. A two-stage model has `concepts`, `context`, `ranking`,
`pointer`, and each captioner by its inputs.
"""

import argparse

from aiem_jax.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="WORKDIR", help="the folder of a run, finished or not")
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="a new folder, or an earlier export"
    )
    parser.add_argument(
        "--step", default="best", metavar="best|latest|N", help="best is by validation (default)"
    )
    arguments.add_code(parser)


def run(args: argparse.Namespace) -> int:
    from aiem_jax.systems import runs

    runs.export_run(args.workdir, args.out, args.step)
    return 0
