"""FFmpeg's filters for interlaced and for HDR pictures. Each works on one frame alone, so frames
can still be skipped and none is held back.

Of an interlaced frame, only the top field is read. HDR is tone-mapped for a peak of 1,000 nits, and
Dolby Vision and HDR10+ metadata are ignored.
"""

import math
from collections.abc import Sequence

import av

HDR_FORMAT = "gbrp16le"  # what `tone_mapping` takes: RGB that is still in the video's own curve
_PEAK_NITS, _WHITE_NITS = 1000, 203  # BT.2408
_KNEE = 0.5  # the share of white up to which light is kept as it is

# From a signal X in [0, 1] to light as a share of the peak (BT.2100), by AVColorTransfer number.
_PQ_ROOT = "pow(X,1/78.84375)"
_PQ = f"pow(max({_PQ_ROOT}-0.8359375,0)/(18.8515625-18.6875*{_PQ_ROOT}),1/0.1593017578125)"
_HLG = "if(lte(X,0.5),X*X/3,(exp((X-0.55991073)/0.17883277)+0.28466892)/12)"
_TO_LIGHT = {16: f"{_PQ}*{10_000 / _PEAK_NITS}", 18: f"pow({_HLG},1.2)"}
_BT2020 = 9
_BT2020_TO_BT709 = (  # BT.2407
    "rr=1.6605:rg=-0.5876:rb=-0.0728:gr=-0.1246:gg=1.1329:gb=-0.0083:br=-0.0182:bg=-0.1006:bb=1.1187"
)

Filter = tuple[str, str]  # its name and its arguments

ONE_FIELD: list[Filter] = [("field", "top")]  # the two were taken at different moments


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in _TO_LIGHT


def tone_mapping(frame: av.VideoFrame) -> list[Filter]:
    """PyAV's FFmpeg has no zscale, and its scale takes seconds to set up a tone curve."""
    peak = _PEAK_NITS / _WHITE_NITS
    return [
        _curve(_TO_LIGHT[frame.color_trc]),
        *[("colorchannelmixer", _BT2020_TO_BT709)] * (frame.color_primaries == _BT2020),
        ("format", "gbrpf32le"),
        ("exposure", str(math.log2(peak))),
        ("tonemap", f"mobius:param={_KNEE}:peak={peak}:desat=0"),
        ("format", HDR_FORMAT),
        _curve("pow(X,1/2.4)"),  # BT.1886
    ]


def _curve(formula: str) -> Filter:
    scaled = f"maxval*min({formula.replace('X', '(val/maxval)')},1)"
    return "lutrgb", ":".join(f"{channel}='{scaled}'" for channel in "rgb")


class Chain:
    """Filters in a row. They are set up again only when they, or the kind of frame, change."""

    def __init__(self) -> None:
        self._set_up_for: object = None
        self._graph = av.filter.Graph()

    def __call__(self, frame: av.VideoFrame, filters: Sequence[Filter]) -> av.VideoFrame:
        kind = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        if (kind, filters) != self._set_up_for:
            self._set_up_for, self._graph = (kind, filters), av.filter.Graph()
            self._graph.threads = 1
            row = [("buffer", kind), *filters, ("buffersink", None)]
            self._graph.link_nodes(*(self._graph.add(*one) for one in row)).configure()
        self._graph.push(frame)
        filtered = self._graph.pull()
        assert isinstance(filtered, av.VideoFrame)
        return filtered
