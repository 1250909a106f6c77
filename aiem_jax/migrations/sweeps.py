"""Finds the finished runs of an earlier release's sweeps, which were tuned on the scored videos.

A run's folder is named by its preset's values, and those change between releases. So a run is
also known by the name of its preset, the keys that were set over it, and its data.
"""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from etils import epath

from aiem_jax.keys import flattened
from aiem_jax.migrations.manifests import upgraded
from aiem_jax.settings import NOTHING, Settings

LAST_TUNED_VERSION = 2  # of a sweep's result


class EarlierRun(NamedTuple):
    folder: epath.Path
    settings: dict[str, Any]  # by dotted key; empty if they cannot be read
    fingerprint: dict[str, str]  # of its data, as run.json has it
    inputs: str  # a digest of its input files' sizes and times

    def was_asked_as(self, settings: Settings, inputs: str) -> bool:
        then, keys = self.settings, settings.described()
        if (then.get("preset"), self.inputs) != (settings.preset, inputs):
            return False
        asked = {*then["explicit"], *settings.explicit} & keys.keys()
        return all(
            then.get(name, keys[name].default) == json.loads(json.dumps(keys[name].value))
            for name in asked
            if keys[name].invalidates > NOTHING
        )


def earlier_runs(workdir: epath.Path) -> list[EarlierRun]:
    found = []
    for path in sorted(workdir.glob("runs/videos-*/result.json")):
        with suppress(ValueError, LookupError, TypeError):  # it is reported if a sweep needs it
            result = json.loads(path.read_bytes())
            if result["format_version"] <= LAST_TUNED_VERSION:
                run = path.with_name("run.json")
                recorded = upgraded(json.loads(run.read_bytes())) if run.exists() else {}
                settings, data = flattened(recorded.get("settings", {})), recorded.get("data", {})
                found.append(EarlierRun(path.parent, settings, data, result.get("inputs", "")))
    return found
