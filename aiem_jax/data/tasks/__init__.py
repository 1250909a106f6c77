"""seqio tasks and TFDS builders. Only these modules import TensorFlow."""
