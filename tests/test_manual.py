"""The scores stand in docs/results.md, and what shows them elsewhere agrees with it."""

import json
import runpy
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PLOTS = runpy.run_path(str(ROOT / "docs/plots.py"))


@pytest.mark.parametrize("name", PLOTS["shown"]())
def test_a_plot_shows_the_current_figures(name):
    with Image.open(ROOT / "docs/images" / name) as picture:
        drawn = json.loads(picture.info["Description"])
    assert drawn and drawn == PLOTS["shown"]()[name], "run `python docs/plots.py`"


def test_the_readme_quotes_the_current_figures():
    results = PLOTS["tables"](ROOT / "docs/results.md")
    headline = PLOTS["tables"](ROOT / "README.md")["Model"]
    assert "Blind" in headline
    for model, row in headline.items():
        for heading, figure in row.items():
            data_set, score = heading.split()
            assert figure == results[data_set][model][score].split()[0]
