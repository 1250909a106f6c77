"""Imports TensorFlow, TFDS and seqio: quietly, off the accelerators, and off the network."""

import os

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # JAX has already set it to 1, so no setdefault
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import seqio
import tensorflow as tf
import tensorflow_datasets as tfds

__all__ = ["seqio", "tf", "tfds"]

tf.config.set_visible_devices([], "GPU")
tfds.disable_progress_bar()
