"""How plots are drawn and saved. Matplotlib is imported only when one is."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# By format. With no dates, equal results give equal files.
METADATA: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
STYLE: Any = {
    "text.parse_math": False,  # a row's name may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",  # text stays text, which can be searched and edited
    "svg.hashsalt": "aiem",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
LIGHT, DARK, GREY = "#a6c8e4", "#17456b", "#777777"


@contextmanager
def new_figure(width: float, height: float) -> Iterator["Figure"]:
    """Draw and save it inside the block. The sizes are in inches."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables and the SVG still show such a name
        yield Figure((width, height), dpi=150, layout="constrained")


def saved(figure: "Figure", format: str) -> bytes:
    figure.savefig(picture := io.BytesIO(), format=format, metadata=METADATA[format])
    figure.set_layout_engine("none")  # laying out again takes longer than drawing
    return picture.getvalue()
