"""A matplotlib figure wrapper that renders user text literally, displays in a notebook, and saves atomically."""

import io
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fomaxent.core.errors import InputError
from fomaxent.core.extras import import_extra
from fomaxent.core.files import PathLike
from fomaxent.core.output_files import write_file
from fomaxent.core.result_table import format_cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")

_STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "savefig.dpi": 130,
}


def _use_style() -> Any:
    return import_extra("matplotlib", "plot").rc_context(_STYLE)


class Plot:
    """A figure of `width` by `height` inches. Draw on it inside `with plot.open_figure() as figure`."""

    def __init__(self, width: float, height: float) -> None:
        with _use_style():
            self.figure: Figure = import_extra("matplotlib.figure", "plot").Figure(
                (width, height), layout="constrained"
            )

    @contextmanager
    def open_figure(self) -> Iterator[Figure]:
        with _use_style():
            yield self.figure
            from matplotlib.ticker import NullFormatter

            # The usual labels of a logarithmic axis are mathtext.
            for axis in (axis for axes in self.figure.axes for axis in (axes.xaxis, axes.yaxis)):
                if axis.get_scale() == "log":
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter(NullFormatter())

    def _render_image(self, image_format: str) -> bytes:
        image = io.BytesIO()
        with _use_style():
            self.figure.savefig(image, format=image_format)
        return image.getvalue()

    def save(self, path: PathLike) -> None:
        """Write the plot to `path` as PNG, SVG or PDF, chosen by the extension."""
        write_file(path, self._render_image(get_image_format(path)))

    def _repr_png_(self) -> bytes:
        return self._render_image("png")

    def __repr__(self) -> str:
        return "<Plot>"


def wrap_label(text: str, width: int = 44) -> str:
    """Wrap `text` to `width` characters, and truncate it to two lines."""
    wrapped = textwrap.wrap(format_cell(text)[: 4 * width], width, break_on_hyphens=False)
    return "\n".join(wrapped[:2]) + ("…" if wrapped[2:] else "")


def get_image_format(path: PathLike) -> str:
    image_format = Path(path).suffix.lower().removeprefix(".")
    if image_format not in FORMATS:
        raise InputError(f"cannot draw to {path}", fix=f"end its name in one of .{', .'.join(FORMATS)}")
    return image_format
