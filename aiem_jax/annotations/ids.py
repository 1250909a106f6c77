"""The one rule for video ids: when two names, or a name and a file, mean the same video.

Extensions, ActivityNet's `v_`, the slant of slashes and the way accents are stored do not matter.
Letter case does. A download such as `Title [ID].mp4` also goes by its id.

Folders matter as far as both sides have them, so `val/001` never matches `train/001`. Between two
annotation files, and for feature files, either id may be the end of the other. Below `--videos`,
`val/001` matches `val/001.mp4` and not `001.mp4`. The id `/elsewhere/clips/001.mp4` matches
`001.mp4` if the `--videos` folder is called `clips`.
"""

import locale
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import unquote

from aiem_jax.errors import AiemError, some_of

_ENDINGS = (
    "3gp asf avi dv flv gif h264 h265 hevc m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm "
    "wmv y4m 3g2 dav divx f4v insv lrf lrv m1v m2t m2v mjpeg mod osv rmvb tod"
)
VIDEO_SUFFIXES = frozenset(f".{ending}" for ending in _ENDINGS.split())
# No id loses these endings of videos, since `clip_12.360` may also name a time.
NUMBERED_SUFFIXES = frozenset((".264", ".265", ".360"))
_SOUND_ENDINGS = "aac ac3 aif aiff amr caf flac m4a m4b mka mp2 mp3 oga ogg opus wav weba wma"
SOUND_SUFFIXES = frozenset(f".{ending}" for ending in _SOUND_ENDINGS.split())
# A table may also name a video by its sound, by its features, or by its ELAN document.
_SUFFIXES = VIDEO_SUFFIXES | SOUND_SUFFIXES | {".npy", ".npz", ".eaf"}
_PREFIX = re.compile(r"(?:^|(?<=/))(?:v_)+(?=[^/]+$)")
# As yt-dlp and youtube-dl name a file, perhaps with the number of its format.
_DOWNLOAD = re.compile(r"(?:\[([^][/]+)\]|-([\w-]{11}))(?:\.f[\w-]+)?$")
_LANGUAGES = {name.partition("_")[0] for name in locale.windows_locale.values()} | {
    *("no", "eng", "fra", "fre", "deu", "ger", "spa", "ita", "por", "nld", "dut", "rus", "pol"),
    *("tur", "swe", "ara", "hin", "jpn", "kor", "zho", "chi"),
}
_LANGUAGE = re.compile(r"(.+)\.([a-z]{2,3})(?:[-_]\w{2,8})*(?:\.(?:forced|sdh|cc))?", re.IGNORECASE)
_MOST_FOLDERS = 32  # compared from the end of a path


class Matches(NamedTuple):
    found: dict[str, str]  # wanted id -> available id
    ambiguous: dict[str, str]  # wanted id -> a message that says why it has no one partner


def without_extension(name: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return stem if stem and (dot + ending).lower() in _SUFFIXES else name


def without_language(stem: str) -> str:
    """`a.en` and `a.pt-BR`, as subtitles are named, give `a`."""
    tagged = _LANGUAGE.fullmatch(stem)
    return tagged[1] if tagged and tagged[2].lower() in _LANGUAGES else stem


def path_in(address: str) -> str:
    """The path of a URL, without its host and query, which may hold secrets. A path stays."""
    url = re.match(r"[a-z][a-z0-9]+:(?://[^/]*)?/([^?]*)", address, re.IGNORECASE)
    return unquote(url[1]) if url else address


def as_path(name: str) -> str:
    """With composed accents and single forward slashes, and without `.` and `..`."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", "..")) or name


def bare_id(name: str) -> str:
    """The same for every spelling of an id, so that data sets can be compared. Folders are kept."""
    return _PREFIX.sub("", _stem(name))


def download_id(name: str) -> str:
    """The id in a name such as `Title [ID].mp4`, or "" if it has none."""
    match = _DOWNLOAD.search(_stem(name))
    return bare_id(match[1] or match[2]) if match else ""


def match_ids(wanted: Iterable[str], available: Iterable[str]) -> dict[str, str]:
    """Wanted id -> available id. Ids with no partner are left out, and an ambiguous one raises."""
    found, ambiguous = find_matches(wanted, available)
    for message in ambiguous.values():
        raise AiemError(message)
    return found


def find_matches(wanted: Iterable[str], available: Iterable[str], folder: str = "") -> Matches:
    """Pairs ids. A closer match wins, and takes its partner out of the running for looser ones.

    For video files, `available` holds their paths below a folder, and `folder` is that folder's
    own name. A wanted path then means that file alone: `val/001` matches neither `001.mp4` nor
    `train/001.mp4`, while `/elsewhere/FOLDER/001.mp4` matches `001.mp4`.
    """
    names, offered = list(dict.fromkeys(wanted)), set(available)
    matches = Matches({name: name for name in names if name in offered}, {})

    def pair(
        options: Iterable[str],
        keys_of_option: Callable[[str], Iterable[str]],
        keys_of_name: Callable[[str], Iterable[str]],
    ) -> None:
        if left := [n for n in names if n not in matches.found and n not in matches.ambiguous]:
            index = defaultdict(list)
            for option in options:
                for key in keys_of_option(option):
                    index[key].append(option)
            claims = {n: {o for key in keys_of_name(n) for o in index.get(key, ())} for n in left}
            _settle(claims, matches)

    def free() -> set[str]:
        return offered.difference(matches.found.values())

    def ends_of_option(option: str) -> list[str]:
        whole = bare_id(f"{folder}/{option}")
        return [f"whole {whole}", *(f"end {end}" for end in _ends(whole))]

    def ends_of_name(name: str) -> list[str]:
        whole = bare_id(name)
        return [f"end {whole}", *(f"whole {end}" for end in _ends(whole))]

    # `a` and `a.mp4`, from two annotation files, may both mean the file a.mp4.
    pair(offered, lambda option: {as_path(option), _stem(option)}, lambda name: [as_path(name)])
    pair(free(), lambda option: [_stem(option)], lambda name: [_stem(name)])
    pair(free(), lambda option: [bare_id(option)], lambda name: [bare_id(name)])
    pair(free(), ends_of_option, ends_of_name)
    pair(free(), lambda option: [download_id(option)], lambda name: [bare_id(name)])
    pair(free(), lambda option: [bare_id(option)], lambda name: [download_id(name)])
    # The subtitles `trip.it.srt` are read as those of `trip`, and may be those of `trip.it.mp4`.
    pair(free(), lambda option: [without_language(bare_id(option))], lambda name: [bare_id(name)])
    pair(free(), lambda option: [bare_id(option)], lambda name: [without_language(bare_id(name))])
    if not folder:  # a folder's own videos are found by their whole names
        pair(free(), lambda option: [_unnumbered(option)], lambda name: [bare_id(name)])
        pair(free(), lambda option: [bare_id(option)], lambda name: [_unnumbered(name)])
    return matches


def _unnumbered(name: str) -> str:
    return bare_id(name[:-4] if name.endswith(tuple(NUMBERED_SUFFIXES)) else name)


def _settle(claims: dict[str, set[str]], matches: Matches) -> None:
    claimants = defaultdict(list)
    for name, options in claims.items():
        if len(options) > 1 and (exact := _with_extension_of(name, options)):
            options = exact
        if len(options) > 1:
            matches.ambiguous[name] = _could_mean(name, options)
        elif options:
            claimants[min(options)].append(name)
    for option, names in claimants.items():
        if len(names) == 1 or _are_one_spelling(names):
            matches.found.update(dict.fromkeys(names, option))
        else:
            matches.ambiguous.update(dict.fromkeys(names, _could_mean(option, names)))


def _with_extension_of(name: str, options: set[str]) -> set[str]:
    extension = name[len(without_extension(name)) :].lower()
    return {option for option in options if extension and option.lower().endswith(extension)}


def _are_one_spelling(names: list[str]) -> bool:
    """Whether they differ at most in that some lack the extension."""
    with_extension = {as_path(name) for name in names if without_extension(name) != name}
    return len(set(map(_stem, names))) == 1 and len(with_extension) <= 1


def _could_mean(name: str, options: Iterable[str]) -> str:
    *others, last = sorted(options)
    return f"the id {name} could mean {some_of(others, 3)} or {last}: give its whole path and name"


def _stem(name: str) -> str:
    return without_extension(as_path(name))


def _ends(path: str) -> list[str]:
    """`a/b/c` gives `c`, `b/c` and `a/b/c`."""
    parts = path.split("/")[-_MOST_FOLDERS:]
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]
