"""The rule of `outputs.py`, for the folders that a command fills: runs, exports and tables.

A run, an export and a phrase table list the digests of their files in `.aiem-written`. The list is
in the folder, so it still holds after the folder is copied, and on another host.

A `--workdir` may hold other files of yours, but training is refused if one has a name that the run
needs. A checkpoint that holds a file of yours is never deleted. A folder from an earlier release
has no list, so only an edit to its model card or its reports can be noticed.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from etils import epath

from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform import files, outputs

LIST = ".aiem-written"
_FORMAT, _VERSION = "list of written files", 1
_LITTER = (".DS_Store", "Thumbs.db")  # left by file browsers

Digests = dict[str, list[str]]  # by a file's path in the folder


def listed(folder: epath.Path) -> Digests:
    if not (folder / LIST).exists():
        return {}
    return dict(files.read_manifest(folder / LIST, _FORMAT, _VERSION)["files"])


def foreign(folder: epath.Path, names: Iterable[str]) -> list[str]:
    """Those of the names that are taken by anything but a file as it was written."""
    known = listed(folder)

    def is_own(name: str) -> bool:
        path = folder / name
        is_file = path.exists() and not path.is_dir()
        return name in known and is_file and files.file_digest(path) in known[name]

    taken = (name for name in names if (folder / name).exists() or os.path.islink(folder / name))
    return [name for name in taken if not is_own(name)]


def require_own(folder: epath.Path, names: Iterable[str]) -> None:
    if others := foreign(folder, names):
        raise AiemError(
            f"{folder} holds {some_of(others)}, which aiem did not write or which was edited "
            "since, and which would be replaced: move that away, or choose another folder"
        )


def adopt(folder: epath.Path, names: Iterable[str]) -> None:
    """Lists files as they are. That is for those of earlier releases, which kept no list."""
    _note(folder, {name: [files.file_digest(folder / name)] for name in names})


def write(folder: epath.Path, contents: Mapping[str, bytes]) -> None:
    """Writes files, by their paths in the folder, if none of them replaces a user's."""
    require_own(folder, contents)
    new = {name: files.bytes_digest(content) for name, content in contents.items()}
    old = {name: files.file_digest(folder / name) for name in new if (folder / name).exists()}
    changed = [name for name in new if new[name] != old.get(name)]
    # The list comes first and has both digests, so that a kill leaves no file unknown.
    _note(folder, {name: [new[name], *([old[name]] if name in old else [])] for name in changed})
    for name in changed:
        with files.whole_file(folder / name) as file:
            file.write(contents[name])


def write_text(path: epath.Path, text: str) -> None:
    write(path.parent, {path.name: outputs.encoded(text)})


def remove(path: epath.Path) -> None:
    """Leaves a user's file of that name where it is."""
    if path.exists() and not foreign(path.parent, [path.name]):
        path.unlink()


def _note(folder: epath.Path, digests: Digests) -> None:
    if digests:
        files.write_manifest(folder / LIST, _FORMAT, _VERSION, {"files": listed(folder) | digests})


def names_below(folder: epath.Path) -> list[str]:
    """The paths of its files within it, without the lists and what file browsers leave."""
    paths = (path for path in files.below(folder) if path.name not in (LIST, *_LITTER))
    return [os.fspath(path)[len(os.fspath(folder)) + 1 :] for path in paths]


def require_replaceable(target: files.PathLike, what: str, manifest: str, usual: str) -> None:
    """Raises unless a folder that will be replaced whole is new, empty or an unchanged `what`.

    One of those has a `manifest` file. Where an earlier release wrote it, and so it has no list,
    the path of each of its files must match the regular expression `usual`.
    """
    folder = outputs.resolved(target)
    if folder.exists() and not folder.is_dir():
        raise AiemError(f"{target} exists and is not just {what}: it is a file")
    names = names_below(folder)
    if files.is_half_moved(folder):  # its list and its manifest may be gone
        others = [name for name in names if name not in (".moving", "README.md")]
        others = [name for name in others if not re.fullmatch(rf"{usual}|\w+\.npy", name)]
    elif manifest in listed(folder):
        others = foreign(folder, names)
    elif manifest in names and outputs.is_manifest(folder / manifest):
        others = [name for name in names if not re.fullmatch(usual, name)]
    else:
        others = names
    if others:
        raise AiemError(
            f"{target} exists and is not just {what} as it was written: replacing it would delete "
            f"{some_of(others, 3)}. Name another folder, or move that away"
        )
    outputs.check_writable(folder.parent / f".{LIST}")


@contextmanager
def replacing(
    target: files.PathLike, require_replaceable: Callable[[], None]
) -> Iterator[epath.Path]:
    """A scratch folder, which takes the target's place if the check passes then."""
    require_replaceable()
    with files.replacing(outputs.resolved(target), require_replaceable) as scratch:
        yield scratch
        known = listed(scratch)
        adopt(scratch, [name for name in names_below(scratch) if name not in known])


def require_no_input(target: files.PathLike, inputs: Iterable[files.PathLike | None]) -> None:
    """Raises if an input is the target, which will be replaced, or lies within it."""
    if not (place := outputs.resolved(target)).exists():
        return
    replaced = outputs.identity(place)
    for name in (os.fspath(path) for path in inputs if path):
        if "://" in name and not name.startswith("gs://"):
            continue
        path = outputs.resolved(name)
        if replaced in map(outputs.identity, (path, *path.parents)):
            raise AiemError(
                f"{name} is an input, and writing {target} would replace it: choose another folder"
            )
