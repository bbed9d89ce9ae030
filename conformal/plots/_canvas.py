"""The look that all pictures share."""

from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, DateLocator

# Told apart with any kind of colour vision.
BLUE, RED, GREEN, INK = "#0072B2", "#D55E00", "#009E73", "#333333"


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def finish(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    if isinstance(locator := ax.xaxis.get_major_locator(), DateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    if ax.get_legend_handles_labels()[0]:
        # Above the axes, where it hides no data.
        legend = ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax
