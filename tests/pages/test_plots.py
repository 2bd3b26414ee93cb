import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from gela_tools.plots import path_plot, sunburst

FLIGHT = np.array([[0, 0, -10, 0], [20, 0, -10, 0], [20, 10, -30, 0]], float)  # north, then east and up
TEXTS = ["Walk past the sofa and stop.", "Walk up", "Don't turn"]
pytestmark = pytest.mark.filterwarnings("error")


def words(svg, tag="text"):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(f".//{{*}}{tag}")]


def moves(svg, name):
    """Along a line, to the right and upwards."""
    line = ElementTree.fromstring(svg).find(f".//{{*}}g[@id='{name}']/{{*}}path").get("d")
    return np.diff(np.array(re.findall(r"[ML] (\S+) (\S+)", line), float), axis=0) * (1, -1)


def test_a_flight_keeps_its_shape_with_north_and_height_up():
    svg = path_plot(FLIGHT, FLIGHT[::2], "")
    above = moves(svg, "recording-above")
    np.testing.assert_allclose(above / above[0, 1], [[0, 1], [0.5, 0]], atol=0.01)
    np.testing.assert_allclose(moves(svg, "actions-above"), [above.sum(axis=0)], atol=0.01)
    assert np.sign(moves(svg, "recording-side")).tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("caption", ["<i>a & b</i>", r"$\nonsense$ for $5", "起飞 उड़ान"])
def test_a_caption_is_plain_text(caption):
    assert caption in words(path_plot(FLIGHT, FLIGHT[:1], caption))


def test_a_sunburst_counts_first_words_and_leaves_out_the_rare():
    svg = sunburst([*TEXTS * 100, "Fly"])
    tooltips = ["walk: 200", "past: 100", "the: 100", "sofa: 100", "up: 100", "don't: 100", "turn: 100"]
    assert (words(svg, "title"), words(svg)) == (tooltips, [each.partition(":")[0] for each in tooltips])
    assert words(sunburst([])) == words(sunburst(["..."])) == []


@pytest.mark.slow
def test_plots_are_the_same_whatever_the_users_settings_and_leave_them_alone():
    first = path_plot(FLIGHT, FLIGHT, "a"), sunburst(TEXTS)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert (path_plot(FLIGHT, FLIGHT, "a"), sunburst(TEXTS)) == first
        assert (matplotlib.rcParams["font.size"], matplotlib.rcParams["svg.hashsalt"]) == (30, None)


def test_matplotlib_is_imported_only_to_draw():
    check = "import sys, gela_tools.plots; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, timeout=60)
