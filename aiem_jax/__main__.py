"""`python -m aiem_jax` is the `aiem` command."""

import sys

from aiem_jax.cli.main import main

sys.exit(main())
