"""Runs the Python files that a user names, and says on which line they failed."""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aiem_jax.errors import AiemError
from aiem_jax.platform import files


@contextmanager
def users_code(path: Path, function: str) -> Iterator[None]:
    """Around running a file and calling one of its functions, which may raise anything."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines, cause = [error.lineno], f"SyntaxError: {error.msg}"
        elif isinstance(error, KeyError) and error.args == (function,) and not lines:
            raise AiemError(f"{path} does not define {function}()") from None
        elif isinstance(error, AiemError):
            if not lines:
                raise
            cause = str(error)
        place = f"{path}, line {lines[-1]}" if lines else path
        raise AiemError(f"{place}: {cause}") from None


def run_code(file: files.PathLike) -> None:
    """Runs a Python file for what it registers."""
    if not (path := Path(file)).is_file():
        raise AiemError(f"{path} is not a file")
    with users_code(path, ""):
        runpy.run_path(str(path))
