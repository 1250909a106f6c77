"""Data whose tokens are all zero, so that a step can be compiled before any video is encoded."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiem_jax.data.prepare import Gathered
from aiem_jax.data.store.token_store import Entry, TokenStore


class _BlankStore(TokenStore):
    def __init__(self, store: TokenStore) -> None:
        self.__dict__.update(vars(store), shapes=store.shapes)

    def array(self, entry: Entry, part: str) -> np.ndarray:
        return np.zeros(self.shapes(entry)[part], np.float16)

    def read(self, entry: Entry, part: str, images: np.ndarray, into: np.ndarray) -> None:
        into[...] = 0

    def on_devices(self, entries: Sequence[Entry], spare_bytes: int) -> dict[str, Any]:
        return {}


def blank(data: Gathered) -> Gathered:
    return dataclasses.replace(data, tokens=_BlankStore(data.tokens))
