"""Video ids, which come with and without ActivityNet's `v_`."""

import unicodedata
from collections.abc import Iterable
from typing import Final

from aiem_jax.errors import AiemError

_ACCENT_FORMS: Final = ("NFC", "NFD")  # macOS may store the accents of a file name apart


def match_ids(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Wanted id -> available id, with or without `v_`. Ids with no partner are left out.

    An exact match wins, and takes that id out of the running for others.
    """
    names, offered = list(dict.fromkeys(wanted)), set(available)
    free = offered.difference(names)
    matches: dict[str, str] = {}
    taken: dict[str, str] = {}
    for name in names:
        if name in offered:
            matches[name] = name
            continue
        forms = {name, *(unicodedata.normalize(form, name) for form in _ACCENT_FORMS)}
        spellings = {s for form in forms for s in (form, f"v_{form}", form.removeprefix("v_"))}
        options = sorted(free & spellings)
        if len(options) > 1:
            raise AiemError(f"the id {name} could mean {' or '.join(options)}: rename one")
        for option in options:
            if taken.setdefault(option, name) != name:
                raise AiemError(f"the id {option} could mean {taken[option]} or {name}: rename one")
            matches[name] = option
    return matches
