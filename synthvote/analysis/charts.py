"""Line charts for the report, drawn by matplotlib as inline SVG that scales with the page and follows its theme."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

Series = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]
PROBABILITY_TICKS = 0.001, 0.03, 0.5, 0.97, 0.999
# A line with more points than this has no dots.
MOST_DOTS = 19

# matplotlib takes no CSS variables. So it draws in stand-in colours, which are then swapped for those of report.css.
STAND_INS = {
    "var(--accent)": "#000001",
    "var(--warn)": "#000002",
    "var(--green)": "#000003",
    "var(--purple)": "#000004",
    "var(--quiet)": "#000005",
    "var(--rule)": "#000006",
}
LINE_COLOURS = list(STAND_INS)[:5]
STYLE = {
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,
    "font.size": 12,
    "axes.labelcolor": STAND_INS["var(--quiet)"],
    "axes.formatter.useoffset": False,
    "xtick.color": STAND_INS["var(--quiet)"],
    "ytick.color": STAND_INS["var(--quiet)"],
    "grid.color": STAND_INS["var(--rule)"],
    "lines.linewidth": 2,
    "lines.markersize": 4,
}


@dataclass(frozen=True)
class Chart:
    """The page sets the title and the key as HTML, where a user's long names can wrap."""

    title: str
    svg: str
    key: dict[str, str]  # each line's name, and its CSS colour


def line_chart(title: str, x_label: str, series: Mapping[str, Series], in_log_odds: bool = False) -> Chart:
    """With `in_log_odds`, x is a probability, and its axis is stretched at both ends."""
    key = dict(zip(series, cycle(LINE_COLOURS), strict=False))
    drawn = io.StringIO()
    # "default" shuts out the user's matplotlibrc. The salt makes ids repeatable, and different in each chart.
    with matplotlib.style.context(["default", STYLE | {"svg.hashsalt": ascii((title, x_label, key))}]):
        _draw(x_label, series, key, in_log_odds).savefig(drawn, format="svg", transparent=True)
    return Chart(title, _inline(drawn.getvalue(), f"{title}, against {x_label}"), key)


def _draw(x_label: str, series: Mapping[str, Series], key: Mapping[str, str], in_log_odds: bool) -> Figure:
    figure = Figure((5, 3.2))
    axes = figure.add_axes((0.13, 0.18, 0.82, 0.78), frameon=False, xlabel=x_label)
    for number, (name, (x, y)) in enumerate(series.items()):
        dashes = "--" if number % len(LINE_COLOURS) == 1 else "-"  # two lines differ by more than colour
        dots = "o" if len(x) <= MOST_DOTS else ""
        axes.plot(x, y, color=STAND_INS[key[name]], linestyle=dashes, marker=dots, clip_on=False)
    if in_log_odds:
        axes.set_xscale("logit")
        axes.set_xticks(PROBABILITY_TICKS, [f"{tick:g}" for tick in PROBABILITY_TICKS])
        axes.minorticks_off()
    else:
        axes.locator_params("x", nbins=6, steps=[1, 2, 5, 10])
    axes.update_datalim([(0, 0)], updatex=False)  # the y axis always shows zero
    if not any(np.any(y) for _, y in series.values()):
        axes.set_ylim(0, 1)  # and not around zero
    axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
    axes.tick_params(length=0)
    axes.grid(axis="y")
    return figure


def _inline(svg_file: str, label: str) -> str:
    """An SVG file's text as an element for an HTML page, with the page's size, colours and font."""
    svg = ElementTree.fromstring(svg_file.replace("xlink:href=", "href="))
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": label}
    # The metadata holds the date, and the style sheet would apply to the whole page.
    for unwanted in [*svg.findall("{*}metadata"), *svg.findall("{*}defs/{*}style/..")]:
        svg.remove(unwanted)
    for element in svg.iter():
        element.tag = element.tag.rpartition("}")[2]  # HTML needs no namespace
        if element.tag == "g":
            element.attrib.pop("id", None)  # they are the same in every chart
        if style := element.get("style"):
            element.set("style", _themed(style))
    return ElementTree.tostring(svg, "unicode")


def _themed(style: str) -> str:
    for variable, stand_in in STAND_INS.items():
        style = style.replace(stand_in, variable)
    return re.sub(r"'DejaVu Sans'[^;]*", "system-ui, sans-serif", style)
