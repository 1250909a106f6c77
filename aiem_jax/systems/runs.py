"""Preparing, training and exporting, for whichever system the settings or the run name."""

from aiem_jax.systems import registry
from aiem_jax.train.driver import Driver

driver = Driver(registry)
train_model, export_run, start_run = driver.train, driver.export, driver.started
