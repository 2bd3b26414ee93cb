"""Plots as SVG: a flight beside its discrete form, and the sunburst of first words."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from xml.sax.saxutils import escape

import numpy as np

_RINGS, _RING, _HUB = 4, 85, 40  # pixels
_SMALLEST_SHARE = 0.008  # a word with less is left white
_POINTS = 2000  # of a line, at the most


def path_plot(continuous: np.ndarray, discrete: np.ndarray, caption: str) -> str:
    """From above and, by the way flown, from the side. Rows are poses."""
    paths = continuous[:: max(len(continuous) // _POINTS, 1)], discrete
    ways = [np.linalg.norm(np.diff(path[:, :3], axis=0, prepend=path[:1, :3]), axis=1).cumsum() for path in paths]
    above = _fitted([path[:, 1::-1] for path in paths], (20, 60), (420, 420), keep_shape=True)
    profiles = [
        np.stack([way / max(way[-1], 1e-9), -path[:, 2]], axis=1) for way, path in zip(ways, paths, strict=True)
    ]
    parts = [_text(20, 24, caption), _text(20, 44, "Red is the recording, and blue the actions. North is up.")]
    for lines in (above, _fitted(profiles, (480, 170), (300, 200), keep_shape=False)):
        for line, colour in zip(lines, ("#d9412b", "#2b62c9"), strict=True):
            points = " ".join(f"{x:.1f},{y:.1f}" for x, y in line)
            parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" opacity="0.8"/>')
    heights = f"Height along the way: {0 - continuous[:, 2].max():.0f} to {0 - continuous[:, 2].min():.0f} m"
    return _svg(800, 500, [*parts, _text(480, 150, heights)])


def sunburst(texts: Iterable[str]) -> str:
    """Instructions are read from the centre outwards, and an arc is as long as its words are common."""
    openings = [tuple(re.findall(r"\w[\w']*", text.lower())[:_RINGS]) for text in texts]
    side = 2 * (_HUB + _RINGS * _RING) + 10
    return _svg(
        side, side, [f'<g transform="translate({side / 2} {side / 2})">', *_arcs(openings, len(openings)), "</g>"]
    )


def _arcs(openings: list[tuple[str, ...]], total: int, ring: int = 0, first: float = 0, hue: int = 0) -> Iterator[str]:
    for rank, (word, count) in enumerate(Counter(each[ring] for each in openings if len(each) > ring).most_common()):
        if (share := count / total) < _SMALLEST_SHARE:
            return
        own_hue, radius = hue if ring else (210 + 47 * rank) % 360, _HUB + (ring + 0.5) * _RING
        around, angle = math.tau * radius, 360 * (first + share / 2) - 90
        # A dash of a thick circle is an arc, even when it is the whole ring.
        colour = f"hsl({own_hue},55%,{66 + 6 * ring}%)"
        yield (
            f'<circle r="{radius}" fill="none" stroke="{colour}" stroke-width="{_RING - 1.5}" '
            f'stroke-dasharray="{share * around - 1.5:.1f} {around:.1f}" transform="rotate({360 * first - 90:.2f})">'
            f"<title>{escape(word)}: {count}</title></circle>"
        )
        if share * around > 9:
            upright = f"rotate({angle:.1f}) translate({radius}) rotate({180 * (angle > 90)})"
            yield f'<text transform="{upright}" dy="4" text-anchor="middle" font-size="12">{escape(word)}</text>'
        yield from _arcs(
            [each for each in openings if each[ring : ring + 1] == (word,)], total, ring + 1, first, own_hue
        )
        first += share


def _fitted(
    lines: Sequence[np.ndarray], corner: tuple[int, int], size: tuple[int, int], keep_shape: bool
) -> list[np.ndarray]:
    every = np.concatenate(lines)
    scale = np.divide(size, np.maximum(np.ptp(every, axis=0), 1))
    middle, scale = (every.min(axis=0) + every.max(axis=0)) / 2, scale.min() if keep_shape else scale
    return [(line - middle) * scale * (1, -1) + np.add(corner, np.divide(size, 2)) for line in lines]


def _text(x: int, y: int, text: str) -> str:
    return f'<text x="{x}" y="{y}" font-size="14">{escape(text)}</text>'


def _svg(width: float, height: float, parts: Iterable[str]) -> str:
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
