"""Lists the packages. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["aiem_jax*"]), "aiem_jax.configs", "aiem_jax.configs.sweeps"],
    package_dir={"aiem_jax": "aiem_jax", "aiem_jax.configs": "configs"},
    package_data={"": ["py.typed", "*.pyi", "*.txt", "*.html", "*.css", "*.js"]},
    include_package_data=False,
)
