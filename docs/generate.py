"""Writes the reference pages and __init__.pyi: `python docs/generate.py`. A test checks them."""

import argparse
import ast
import dataclasses
import functools
import importlib
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiem_jax
from aiem_jax.annotations import headings
from aiem_jax.cli.main import COMMANDS
from aiem_jax.keys import Invalidates, Key
from aiem_jax.settings import ONLINE, Settings
from aiem_jax.systems import registry

DOCS = Path(__file__).parent
PACKAGE = Path(aiem_jax.__file__).parent
NOTE = "`python docs/generate.py` writes this page from the source."
# Public modules, whose `__all__` is described, with the page that explains each.
MODULES = {"tasks": "tasks.md"}
WHEN = {
    Invalidates.NOTHING: "any time",
    Invalidates.SCORES: "on loading",
    Invalidates.RESULT: "on resuming",
    Invalidates.CHECKPOINTS: "",
}

API = f"""# API reference

Unless a heading names another module, each name is imported from `aiem_jax`. The functions
that give configs are also in `aiem_jax.config`.
[Extending](extending.md) shows them at work. {NOTE}
"""
CONFIG = f"""# Config reference

Set a key with `--config.a.b=VALUE`, or in a [config file](extending.md#config-files). The defaults are the
paper's fine-tuning recipe, and the presets in `configs/` change some of them. {NOTE}

| Changes | Meaning |
|---|---|
| (blank) | A run cannot resume with another value. The name of a pretrained model or of a table may change if its content does not. |
| on resuming | It may change when a run resumes. |
| on loading | It may also be set for `aiem caption`, `aiem evaluate` and `Captioner.load`. |
| any time | It says where or how the work is done. Each start uses its own value, and an export does not keep it. |
| fitted | Training may set it from the data, unless you set it with a flag or in a config file. |
"""  # noqa: E501

# The sections of two pages. Each shows these modules' docstrings, without their first paragraphs.
FORMATS = {
    "Tables": [f"annotations.{n}" for n in ("tables", "spreadsheet", "workbook", "headings")],
    "Frames and timecodes": ["annotations.timecodes"],
    "Data sets": [f"annotations.{n}" for n in ("activitynet", "lines", "vid2seq")],
    "Other JSON layouts": ["annotations.json_layouts"],
    "ViTT": ["annotations.vitt"],
    "`groundTruth` folders": ["annotations.frame_labels"],
    "ELAN": ["annotations.elan"],
    "BORIS": ["annotations.boris"],
    "VIA": ["annotations.via"],
    "Label Studio": ["annotations.label_studio"],
    "Subtitles": ["annotations.subtitles", "annotations.whisper"],
    "Folders of annotations": ["annotations.folders"],
    "Video ids": ["annotations.ids"],
    "Videos": [f"media.{n}" for n in ("video", "pictures", "filters", "library", "truncation")],
    "URLs and cameras": ["platform.urls", "media.cameras"],
    "Feature arrays": ["media.feature_layouts", "media.features"],
    "The store": ["data.store.arrays", "data.store.checksums"],
    "Phrase tables": ["phrases.table"],
    "seqio examples": ["data.tasks.seqio_task", "data.tasks.task_dataset"],
    "Outputs": ["platform.outputs", "platform.own_folders", "platform.local_paths"],
    "Buckets": ["platform.files"],
}
METHODS = {
    "Scores": [f"metrics.{n}" for n in ("scorer", "diversity", "protocols")],
    "The scorer's tokens": ["metrics.scripts", "metrics.tokenizer"],
    "The breakdown": ["metrics.breakdown"],
    "Scores by label": ["metrics.labels"],
    "A sweep's intervals": ["metrics.intervals"],
    "The papers' sweeps": ["configs.sweeps"],
    "Requests to a server": ["phrases.client", "phrases.server"],
    "AIEM": [
        *(f"online.time_tokens.{n}" for n in ("configured", "stage", "examples", "sampler")),
        "online.time_tokens.decoding",
        "decode.choosing",
    ],
    "Pretraining": ["online.pretrain.prepare", "online.pretrain.simulated"],
    "Starting from another model": ["online.warm_start"],
    "The motion stream": ["data.motion"],
    "The speech stream": ["speech.stream"],
    "Choosing spans": ["decode.spans"],
    "Retrieving for a span": ["online.retrieval.ranking"],
    "Fitted keys": ["online.fitting", "online.spans.fitting", "online.vlm.training"],
    "Calibration": ["decode.calibration"],
    "Transcribing": ["speech.transcriber"],
    "Zero-shot": ["zero_shot.model"],
    "Two-stage features": ["two_stage.feature_models"],
    "Two-stage proposals": [f"two_stage.{n}" for n in ("ranking", "pointer", "fusion")],
    "Two-stage captions": [f"two_stage.{n}" for n in ("contexts", "captioner", "rerank")],
    "Two-stage training": ["two_stage.training.reinforce", "two_stage.training.jobs"],
}
# The constants that bound users' input. Each one's comment says what it counts.
LIMITS = {
    "annotations.tables": ["MOST_BYTES", "HEADER_WITHIN_LINES"],
    "annotations.subtitles": ["MOST_CHARACTERS"],
    "annotations.json_layouts": ["MOST_JSON5_CHARACTERS"],
    "annotations.records": ["MOST_EVENTS", "MOST_VIDEOS"],
    "media.sources": ["MAX_PIXELS"],
    "media.clocks": ["MAX_FILE_HOURS", "MAX_GAP_HOURS"],
    "media.library": ["DEEPEST"],
    "media.features": ["MOST_STREAMS", "MOST_CROPS"],
    "media.arrays": ["LARGEST_BYTES"],
    "media.images": ["MOST_PIXELS"],
    "metrics.videos": ["MOST_EVENTS", "MOST_CHARACTERS"],
    "metrics.matching": ["MOST_OVERLAPS"],
    "phrases.table": ["MOST_LIST_BYTES", "MOST_PHRASE_LENGTH"],
    "sweep.file": ["MOST_ROWS"],
    "sweep.plan": ["MOST_SEEDS"],
    "sweep.folds": ["MOST_FOLDS"],
}


@functools.cache
def source(module: str) -> tuple[ast.Module, list[str]]:
    parts = module.split(".")[1:]
    root = PACKAGE.parent if parts[:1] == ["configs"] else PACKAGE  # as setup.py maps them
    path = root.joinpath(*parts)
    text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    return ast.parse(text), text.splitlines()


def definition(module: str, name: str) -> tuple[Any, list[str]]:
    """Its node and its file's lines, through any imports. Nothing heavy is imported for it."""
    tree, lines = source(module)
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(node.module or "", name)
        targets = node.targets if isinstance(node, ast.Assign) else []
        if name in [getattr(node, "name", ""), *map(ast.unparse, targets)]:
            return node, lines
    raise LookupError(f"{module} has no {name}")


def comment(node: ast.stmt, lines: list[str]) -> str:
    """The one after a statement, or else the lines of comment just above it."""
    if after := lines[(node.end_lineno or 1) - 1].partition("  # ")[2]:
        return after
    above: list[str] = []
    while (line := lines[node.lineno - 2 - len(above)].strip()).startswith("# "):
        above.insert(0, line[2:])
    return " ".join(above)


def fields_of(node: ast.ClassDef) -> list[ast.AnnAssign]:
    declared = [entry for entry in node.body if isinstance(entry, ast.AnnAssign)]
    return [entry for entry in declared if "ClassVar" not in ast.unparse(entry.annotation)]


def signature(node: ast.FunctionDef) -> str:
    if "property" in "".join(map(ast.unparse, node.decorator_list)):
        return node.name
    arguments = re.sub(r"^(self|cls)(, )?(/$)?", "", ast.unparse(node.args))
    result = ast.unparse(node.returns) if node.returns else "None"
    return f"{node.name}({arguments})" + f" -> {result}" * (result != "None")


def describe(module: str, name: str) -> Iterator[str]:
    node, lines = definition(module, name)
    yield f"### `{name}`"
    if isinstance(node, ast.Assign):
        yield f"`{ast.unparse(node)}`: {comment(node, lines)}".removesuffix(": ")
        return
    if isinstance(node, ast.FunctionDef):
        yield f"```python\n{signature(node)}\n```"
    yield ast.get_docstring(node) or ""
    if not isinstance(node, ast.ClassDef):
        return
    members = []
    for entry in fields_of(node) if name != "Settings" else []:  # config.md has its fields
        members.append(f"- `{ast.unparse(entry)}`: {comment(entry, lines)}".removesuffix(": "))
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and re.match("[a-z]|__call__|__init__", method.name):
            text = " ".join((ast.get_docstring(method) or "").split())
            if text:
                members.append(f"- `{signature(method)}`: {text}")
    yield "\n".join(members)


def public_modules() -> dict[str, list[str]]:
    names = {name: f"aiem_jax.{name}" for name in MODULES}
    return {
        name: ast.literal_eval(definition(module, "__all__")[0].value)
        for name, module in names.items()
    }


def api_page() -> str:
    parts = [API.strip()]
    for topic, modules in aiem_jax.PUBLIC.items():
        parts.append(f"## {topic}")
        for module, names in modules.items():
            parts += [part for name in names for part in describe(f"aiem_jax.{module}", name)]
    for module, names in public_modules().items():
        parts += [f"## `aiem_jax.{module}`", f"[This page]({MODULES[module]}) explains it."]
        parts += [part for name in names for part in describe(f"aiem_jax.{module}", name)]
    return "\n\n".join(filter(None, parts)) + "\n"


def meanings(section: Any, prefix: str = "") -> dict[str, str]:
    """The comment of each key, and the docstring of each section, by dotted name."""
    found = {}
    for cls in reversed(type(section).__mro__[:-1]):
        node, lines = definition(cls.__module__, cls.__name__)
        found[prefix.rstrip(".")] = ast.get_docstring(node) or ""
        for entry in fields_of(node):
            name = ast.unparse(entry.target)
            if dataclasses.is_dataclass(value := getattr(section, name)):
                found |= meanings(value, f"{prefix}{name}.")
            elif text := comment(entry, lines):
                found[prefix + name] = text
    return found


def key_row(name: str, key: Key, meaning: str) -> str:
    changes = ", ".join(filter(None, [WHEN[key.invalidates], "fitted" * key.fitted]))
    if key.needs not in ("", ONLINE):
        meaning = f"{meaning} (needs {key.needs})"
    return f"| `{name}` | `{json.dumps(key.value)}` | {key.allowed} | {changes} | {meaning} |"


def config_page() -> str:
    keys: dict[str, Key] = {}
    texts: dict[str, str] = {}
    for settings in map(defaults_of, registry.BUILT_IN):
        keys |= {name: key for name, key in settings.described().items() if name not in keys}
        texts = meanings(settings) | texts
    parts = [CONFIG.strip()]
    for section in dict.fromkeys(name.rpartition(".")[0] for name in keys):
        own = [name for name in keys if name.rpartition(".")[0] == section]
        rows = ["| Key | Default | Allowed | Changes | Meaning |", "|---|---|---|---|---|"]
        rows += [key_row(name, keys[name], texts.get(name, "")) for name in own]
        parts += [f"## `{section}`", texts[section]] if section else ["## At the top"]
        parts.append("\n".join(rows))
    return "\n\n".join(filter(None, parts)) + "\n"


def defaults_of(system: str) -> Settings:
    """Unchecked, since a system may need other values of the shared keys."""
    settings = object.__new__(registry.settings_class(system))
    for entry in dataclasses.fields(settings):
        object.__setattr__(settings, entry.name, registry.sections()[entry.name])
    return settings


def details(module: str) -> str:
    """A module's docstring after its first paragraph, which only names the file's job."""
    return (ast.get_docstring(source(f"aiem_jax.{module}")[0]) or "").partition("\n\n")[2]


def sections(modules_by_title: dict[str, list[str]]) -> Iterator[str]:
    for title, modules in modules_by_title.items():
        yield f"## {title}"
        for module in modules:
            if not (text := details(module)):
                raise LookupError(f"the docstring of {module} has no second paragraph")
            yield text
        if "annotations.headings" in modules:
            yield headings_table()


def headings_table() -> str:
    rows = ["| Column | Headings, with the preferred ones first |", "|---|---|"]
    for column in headings.RANKS:
        names = headings.headings_of(column, {})
        if column in ("start", "end"):  # without their variants
            names = [name.split()[0] for name in names]
        rows.append(f"| `{column}` | {', '.join(f'`{name}`' for name in dict.fromkeys(names))} |")
    return "\n".join(rows)


def limits_table() -> str:
    rows = ["| At most | Of |", "|---:|---|"]
    for module, names in LIMITS.items():
        for name in names:
            value = getattr(importlib.import_module(f"aiem_jax.{module}"), name)
            rows.append(f"| {value:,} | {comment(*definition(f'aiem_jax.{module}', name))} |")
    return "\n".join(rows)


def formats_page() -> str:
    about = f"This page has the exact rules for the files that are read and written. {NOTE}"
    parts = ["# Formats and limits", about, *sections(FORMATS), "## Limits", limits_table()]
    return "\n\n".join(parts) + "\n"


def methods_page() -> str:
    about = (
        "This page defines the [scores](scoring.md) exactly. It also lists the choices that the "
        f"library makes, above all where a paper is silent. {NOTE}"
    )
    return "\n\n".join(["# Details of methods", about, *sections(METHODS)]) + "\n"


def option_line(action: argparse.Action) -> str:
    """argparse's own layout differs between versions of Python."""
    value = str(action.metavar or "|".join(action.choices or []) or action.dest.upper())
    if action.nargs == "+":
        value += "..."
    words = [", ".join(action.option_strings), "" if action.nargs == 0 else value]
    required = " (required)" if action.required and action.option_strings else ""
    return f"- `{' '.join(filter(None, words))}`{required}: {(action.help or '') % vars(action)}"


def cli_page() -> str:
    parts = ["# Command reference", f"Every command also lists its options with `--help`. {NOTE}"]
    for name, summary in COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"aiem_jax.cli.{name}").add_arguments(parser)
        parts += [f"## `aiem {name}`", f"{summary[0].upper()}{summary[1:]}."]
        parts += ["\n".join(map(option_line, parser._actions)), parser.epilog or ""]
        parts.append(details(f"cli.{name}"))
    for script in ("tpu.sh", "slurm.sh", "local.sh"):
        lines = (DOCS.parent / "launch" / script).read_text().splitlines()[1:]
        usage = "\n".join(line[2:] for line in itertools.takewhile(lambda x: x[:1] == "#", lines))
        parts += [f"## `launch/{script}`", f"```text\n{usage}\n```"]
    return "\n\n".join(filter(None, parts)) + "\n"


def stub() -> str:
    """The public names as type checkers need them."""
    homes = {
        name: home for topic in aiem_jax.PUBLIC.values() for home in topic for name in topic[home]
    }
    lines = [f"from aiem_jax.{homes[name]} import {name} as {name}" for name in homes]
    ordered = sorted(
        lines, key=lambda line: (line.split()[1], line.split()[3][0].islower(), line.lower())
    )
    return "\n".join(
        [*ordered, "", "__version__: str", "PUBLIC: dict[str, dict[str, list[str]]]\n"]
    )


PAGES = {
    "api.md": api_page,
    "config.md": config_page,
    "cli.md": cli_page,
    "formats.md": formats_page,
    "methods.md": methods_page,
    "../aiem_jax/__init__.pyi": stub,
}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (DOCS / file).write_text(page())
        print(f"Wrote {DOCS / file}", file=sys.stderr)
