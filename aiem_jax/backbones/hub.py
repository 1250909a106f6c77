"""Finds the files of a Hugging Face model, by name or folder."""

import contextlib
import functools
import json
from pathlib import Path
from typing import Any

from aiem_jax.errors import AiemError

WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"


class MissingFileError(AiemError):
    """The model is there, and lacks this file."""


def local_file(name: str, filename: str) -> Path | None:
    """The file, if it can be had without a request."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder / filename if (folder / filename).is_file() else None
    try:
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(name, filename)
    except (ImportError, ValueError):  # sizing a model needs no client; or this is no name
        return None
    return Path(cached) if isinstance(cached, str) else None


@functools.cache
def model_file(name: str, filename: str) -> Path:
    """A file of the model. One that is already in the cache costs no request."""
    if found := local_file(name, filename):
        return found
    if Path(name).expanduser().is_dir():
        raise MissingFileError(f"{Path(name).expanduser()} has no {filename}")
    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise AiemError(f"{name} is neither a folder nor a Hugging Face name")

    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, filename))
    except Exception as error:  # the hub's errors have no common base
        raise explained(error, name, filename) from None


def explained(error: BaseException, name: str, filename: str) -> AiemError:
    """An error of the hub's client, with what a user can do about it."""
    from huggingface_hub import constants, errors

    # The client reports a refusal, or a failing server, as a file that is not in the cache.
    cause = error if hasattr(error, "response") else error.__cause__ or error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(cause, errors.GatedRepoError):
        why = f"it is gated. Accept its terms on its page, and {log_in}"
    elif isinstance(cause, errors.RepositoryNotFoundError) or status == 401:
        why = "no public model has that name, and no folder. "
        why += f"Check the spelling; if it is private, {log_in}"
    elif isinstance(cause, errors.RevisionNotFoundError):
        why = "it has no such revision. Check the branch, tag or commit after the @"
    elif status == 404:
        return MissingFileError(f"{name} on Hugging Face has no {filename}")
    elif status == 403:
        why = "access was refused (403). Check your token and any proxy, or give a folder"
    elif status:
        why = f"the server answered {status}. Try again later"
    elif constants.HF_HUB_OFFLINE:
        why = "it is not in the cache, and HF_HUB_OFFLINE is set"
    elif isinstance(error, errors.LocalEntryNotFoundError):
        why = "the server cannot be reached. Check the network, or give a folder with the model"
    else:
        why = str(error).strip().partition("\n")[0]
    return AiemError(f"cannot get {filename} of {name} from Hugging Face: {why}")


def read_json(name: str, filename: str) -> dict[str, Any]:
    try:
        values = json.loads(model_file(name, filename).read_bytes())
    except (ValueError, RecursionError) as error:
        raise AiemError(f"{filename} of {name} is damaged: {error}") from None
    if not isinstance(values, dict):
        raise AiemError(f"{filename} of {name} is damaged: it holds no JSON object")
    return values


def weight_files(name: str) -> list[Path]:
    """The one safetensors file, or all of its shards."""
    if local_file(name, WEIGHTS) or not local_file(name, SHARD_INDEX):
        with contextlib.suppress(MissingFileError):
            return [model_file(name, WEIGHTS)]
    try:
        shards = read_json(name, SHARD_INDEX).get("weight_map")
    except MissingFileError:
        raise AiemError(
            f"{name} has neither {WEIGHTS} nor {SHARD_INDEX}. Pickled weights (.bin) are not read"
        ) from None
    names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
    if not names or any(Path(shard).name != shard for shard in names):
        raise AiemError(f"{SHARD_INDEX} of {name} is damaged: it must name files beside it")
    return [model_file(name, shard) for shard in names]
