"""Plots as SVG: a flight beside its discrete form, and the sunburst of first words."""

import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from colorsys import hls_to_rgb
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple
from xml.dom import minidom

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "gela",  # or else ids are random
    "text.parse_math": False,  # a user's $ is no formula
    "axes.formatter.useoffset": False,
}
_RINGS, _HUB = 4, 0.5  # a ring's width is 1
_SMALLEST_SHARE = 0.008  # a word with less is left white
_LONGEST_WORD = 40  # characters that are drawn
_SHORTEST_LABELLED = 0.11  # an arc with room for a line of text


class _Arc(NamedTuple):
    word: str
    uses: int
    ring: int
    before: int  # instructions, clockwise from the top
    hue: int


def path_plot(continuous: np.ndarray, discrete: np.ndarray, caption: str) -> str:
    """Returns an SVG of two paths, from above and from the side. Each row of a path is a pose."""
    with _figure(10, 5.5) as figure:
        figure.suptitle(caption)
        above, side = figure.subplots(1, 2, width_ratios=(3, 2))
        for name, path, colour in (("recording", continuous, "#d9412b"), ("actions", discrete, "#2b62c9")):
            way = np.linalg.norm(np.diff(path[:, :3], axis=0, prepend=path[:1, :3]), axis=1).cumsum()
            above.plot(path[:, 1], path[:, 0], color=colour, alpha=0.8, gid=f"{name}-above", label=name)
            side.plot(100 * way / max(way[-1], 1e-9), -path[:, 2], color=colour, alpha=0.8, gid=f"{name}-side")
        side.update_datalim([(0, -continuous[0, 2] + margin) for margin in (-1, 1)])  # level flight looks level
        above.set(xlabel="East (m)", ylabel="North (m)", aspect="equal", adjustable="datalim")
        side.set(xlabel="Way flown (%)", ylabel="Height (m)")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        return _svg(figure)


def sunburst(texts: Iterable[str]) -> str:
    """Returns an SVG of first words, read from the centre outwards. An arc is as long as its words are common."""
    openings = [_opening(text) for text in texts]
    tooltips = {}
    with _figure(8, 8) as figure:
        axes = figure.add_subplot(projection="polar", theta_offset=math.tau / 4, theta_direction=-1)
        axes.set(ylim=(0, _HUB + _RINGS))
        axes.set_axis_off()
        for number, arc in enumerate(_arcs(openings, len(openings))):
            width, radius = math.tau * arc.uses / len(openings), _HUB + arc.ring + 0.5
            angle = math.tau * arc.before / len(openings) + width / 2
            colour = hls_to_rgb(arc.hue / 360, 0.66 + 0.06 * arc.ring, 0.55)
            axes.bar(angle, 1, width, radius - 0.5, color=colour, edgecolor="white", gid=f"arc-{number}")
            tooltips[f"arc-{number}"] = f"{arc.word}: {arc.uses}"
            if width * radius > _SHORTEST_LABELLED:
                upright = 90 - math.degrees(angle) % 180
                axes.text(angle, radius, arc.word, rotation=upright, ha="center", va="center", size=9, in_layout=False)
        return _with_tooltips(_svg(figure), tooltips)


def _opening(text: str) -> tuple[str, ...]:
    words = islice(re.finditer(r"\w[\w']*", text.lower()), _RINGS)
    return tuple(word[0][:_LONGEST_WORD] for word in words)


def _arcs(openings: list[tuple[str, ...]], total: int, ring: int = 0, before: int = 0, hue: int = 0) -> Iterator[_Arc]:
    for rank, (word, uses) in enumerate(Counter(each[ring] for each in openings if len(each) > ring).most_common()):
        if uses / total < _SMALLEST_SHARE:
            return
        own_hue = hue if ring else (210 + 47 * rank) % 360
        yield _Arc(word, uses, ring, before, own_hue)
        with_word = [each for each in openings if each[ring : ring + 1] == (word,)]
        yield from _arcs(with_word, total, ring + 1, before, own_hue)
        before += uses


@contextmanager
def _figure(width: float, height: float) -> Iterator["Figure"]:
    """Yields a figure of that size in inches, which a user's matplotlibrc does not change."""
    from matplotlib import style  # slow to import
    from matplotlib.figure import Figure

    with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")  # the viewer has the fonts
        yield Figure((width, height), layout="constrained")


def _svg(figure: "Figure") -> str:
    figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _with_tooltips(svg: str, by_id: dict[str, str]) -> str:
    """Adds tooltips to an SVG of Matplotlib's. They alone name the arcs that are too short for a label."""
    document = minidom.parseString(svg)
    for group in document.getElementsByTagName("g"):
        if tooltip := by_id.get(group.getAttribute("id")):
            title = document.createElement("title")
            title.appendChild(document.createTextNode(tooltip))
            group.insertBefore(title, group.firstChild)
    return document.toxml()
