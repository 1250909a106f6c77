"""What may be said of a URL: its scheme, host and port.

A password or key can be anywhere in a URL, the path included. So only the scheme, the host and the
port are ever shown or stored.

A URL's id is its host and six characters, as in `camera-local-3fa2c1`. The characters come from a
key in `~/.cache/aiem`, so they stay the same for one user on one machine.
"""

import functools
import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from aiem_jax.platform.files import cache_folder

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]{0,9})://(.*)", re.S)
_HOST = re.compile(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[\dA-Fa-f:.]+\])(?::\d{1,5})?)([/?#].*)?", re.S)
# Signs of a URL, however mistyped: "rtsp:/", "rtsp//", "admin:word@", "&key=" or "camera:554/".
_SIGN = re.compile(r"[:;][/\\]|^\W*(?:htt|rt|rs|udp|tcp|srt)[a-z]{0,3}//|:.*@|[?&]\w+=|:\d+/", re.I)


def looks_like_url(text: str) -> bool:
    """Whether it may be an address with a secret. Buckets, the Hub and local files have none."""
    if re.match(r"(?:gs|hf|file):/|[.~]*/(?!/)", text, re.I):
        return False
    return bool(_SIGN.search(text)) and not os.path.lexists(text)


def without_secrets(message: str, arguments: Iterable[str]) -> str:
    """The message, with each URL among a command's arguments cut down to its safe part."""
    values = (re.sub(r"^--[\w.-]+=", "", argument) for argument in arguments)
    for url in sorted(filter(looks_like_url, values), key=len, reverse=True):
        for form in (url, repr(url)[1:-1], os.path.normpath(url)):
            message = message.replace(form, safe_url(url))
    return message


def safe_url(url: str) -> str:
    """The part of any text, however mistyped, that is known to be safe to print."""
    scheme, host, _ = _split(url)
    return f"{scheme}://{host or '...'}" if scheme else "the URL"


def safe_host(url: str) -> str:
    """The host and port, or "" if they cannot be told from a password."""
    return _split(url)[1]


def has_broken_password(url: str) -> bool:
    """Whether a password's / ? or # cuts off the host, as in `rtsp://admin:pa/ss@camera`."""
    return bool(re.match(r"\w+://[^/?#@:\[]*:(?!\d+[/?#])[^/?#@]*[/?#].*@", url, re.S))


def fingerprint(url: str) -> str:
    """Six characters that tell URLs apart, and stay the same for one user on one machine.

    It is keyed, because a short password could be found again from a plain hash.
    """
    text = "".join(_split(url)).encode(errors="backslashreplace")
    return hmac.digest(_key(os.fspath(cache_folder())), text, "sha256").hex()[:6]


def _split(url: str) -> tuple[str, str, str]:
    """The scheme, the host with its port, and the rest. The first two are "" if in doubt."""
    if not (parts := _SCHEME.fullmatch(url)):
        return "", "", url
    scheme, address = parts[1].lower(), _HOST.fullmatch(parts[2])
    # A later @ may end a password that holds / ? or #, and then the "host" is a part of that.
    if not address or "@" in (address[2] or ""):
        return scheme, "", parts[2]
    return scheme, address[1], address[2] or ""


@functools.cache
def _key(folder: str) -> bytes:
    key, path = secrets.token_bytes(32), os.path.join(folder, "url_key")
    with suppress(OSError):  # the link fails if there is a key already
        os.makedirs(folder, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as new:
            new.write(key)
            os.link(new.name, path)
    with suppress(OSError), open(path, "rb") as stored:
        return stored.read()
    return key  # nothing can be stored, so it lasts for this run
