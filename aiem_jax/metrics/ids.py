"""Video ids, which come with and without ActivityNet's `v_`."""

from collections.abc import Iterable

from aiem_jax.errors import AiemError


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
        options = sorted(free & {f"v_{name}", name.removeprefix("v_")})
        if len(options) > 1:
            raise AiemError(f"the id {name} could mean {' or '.join(options)}: rename one")
        for option in options:
            if taken.setdefault(option, name) != name:
                raise AiemError(f"the id {option} could mean {taken[option]} or {name}: rename one")
            matches[name] = option
    return matches
