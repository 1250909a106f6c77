"""Each score stands on one page of the manual, and what shows it elsewhere agrees with that."""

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
    readme, speech, own = (
        PLOTS["tables"](ROOT / page) for page in ("README.md", "docs/speech.md", "docs/own-task.md")
    )
    [headline] = (table for name, table in readme.items() if "YouCook2" in name)
    for model, row in (
        ("`base`, live", "`base`, on `val_timed`"),
        ("`small`, live", "`small`, on `val_timed`"),
        ("Blind", "Blind, on `val_timed`"),
    ):
        for score in "SODA_c", "CIDEr", "F1":
            assert headline[model][score] == speech["YouCook2"][row][score]
    for model in "`small`", "Blind":
        accuracy = own["Suturing"][model]["Frame accuracy"].split()[0]
        assert f"labels {accuracy}%" in (ROOT / "README.md").read_text()
