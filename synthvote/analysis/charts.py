"""Line charts for the report, as coordinates for its SVG. They scale with the page and keep their text as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.special import logit

# The plotting area, in a picture of 360 by 230.
LEFT, RIGHT, TOP, BOTTOM = 48, 342, 10, 190
Series = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]
PROBABILITY_TICKS = 0.001, 0.03, 0.5, 0.97, 0.999


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float]]]


def line_chart(title: str, x_label: str, series: Mapping[str, Series], in_log_odds: bool = False) -> Chart:
    """With `in_log_odds`, x is a probability, and its axis is stretched at both ends."""
    xs, ys = (np.concatenate(values) for values in zip(*series.values(), strict=True))
    x_ticks, y_ticks = np.array(PROBABILITY_TICKS) if in_log_odds else _ticks(xs), _ticks(np.append(ys, 0))
    stretch = logit if in_log_odds else np.asarray
    x_range = (min(xs), max(xs)) if in_log_odds else x_ticks[[0, -1]]

    def across(values: Sequence[float] | np.ndarray) -> list[float]:
        return [round(float(np.interp(stretch(value), stretch(x_range), (LEFT, RIGHT))), 1) for value in values]

    def up(values: Sequence[float] | np.ndarray) -> list[float]:
        return [round(float(np.interp(value, y_ticks[[0, -1]], (BOTTOM, TOP))), 1) for value in values]

    return Chart(
        title,
        x_label,
        list(zip(across(x_ticks), map("{:g}".format, x_ticks), strict=True)),
        list(zip(up(y_ticks), map("{:g}".format, y_ticks), strict=True)),
        {name: list(zip(across(x), up(y), strict=True)) for name, (x, y) in series.items()},
    )


def _ticks(values: np.ndarray) -> np.ndarray:
    low, high = float(values.min()), float(values.max())
    return np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high if high > low else low + 1)).round(9)
