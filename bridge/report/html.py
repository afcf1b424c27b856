"""Self-contained HTML pages: no script, and nothing to fetch. Every value that a template shows is escaped."""

import base64
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bridge.report.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, RED, GREEN, GRAY, PALE_GRAY = "#2f6fba", "#c62f3e", "#12936f", "#667085", "#c5cad3"
# For runs or teams that share an axis.
SERIES_COLORS = (BLUE, "#d9730d", "#b5519c", GREEN, "#56b4e9", "#7a5230", "#a3a31b", "#1d2433")

# What each color of a plot stands for. The page shows it, above the picture.
Legend = list[tuple[str, str]]


def render_page(template: str, **context: Any) -> str:
    """`template` is a file in templates/, and extends base.html."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bridge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template(template).render(context))


def inline_plot(draw: Callable[["Axes"], None], size: tuple[float, float] = (4.6, 2.9)) -> str:
    """What `draw` draws, `size` inches large, as a data URI for an <img>. The usual size can be read on a phone.

    Names from files belong in the page and not in the plot: matplotlib reads `$` as markup, and lacks most scripts.
    """
    from matplotlib.figure import Figure  # Not pyplot, which keeps state and looks for a display.

    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=10)
    draw(axes)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=180, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
