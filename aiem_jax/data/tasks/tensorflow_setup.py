"""Imports TensorFlow, TFDS and seqio: quietly, and with the GPUs left to JAX."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


# TensorFlow reads these while it is imported. JAX has already set the first to 1.
with _environment(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0"):
    import seqio
    import tensorflow as tf
    import tensorflow_datasets as tfds

    with suppress(RuntimeError):  # the program already uses TensorFlow, and has made its choice
        tf.config.set_visible_devices([], "GPU")

__all__ = ["seqio", "tf", "tfds"]

# TFDS warns of its own code each time that it reads a float64.
logging.getLogger("absl").addFilter(lambda record: "FeatureConnector.dtype" not in str(record.msg))
