"""Preparing, training and exporting, for whichever system the settings or the run name."""

from aiem_jax.systems import registry
from aiem_jax.train.driver import Driver

driver = Driver(registry)
prepare, train, export = driver.prepare, driver.train, driver.export
