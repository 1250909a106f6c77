"""Imports TensorFlow, TFDS and seqio: quietly, and with the GPUs left to JAX."""

import logging
import os
from contextlib import suppress
from unittest import mock

# TensorFlow reads these while it is imported. JAX has already set the first to 1.
with mock.patch.dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0"):
    import seqio
    import tensorflow as tf
    import tensorflow_datasets as tfds

    with suppress(RuntimeError):  # the program already uses TensorFlow, and has made its choice
        tf.config.set_visible_devices([], "GPU")

__all__ = ["seqio", "tf", "tfds"]

# TFDS warns of its own code each time that it reads a float64.
logging.getLogger("absl").addFilter(lambda record: "FeatureConnector.dtype" not in str(record.msg))
