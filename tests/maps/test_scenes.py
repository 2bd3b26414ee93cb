"""From an OpenStreetMap file to what a drone sees."""

import bz2
import math
from dataclasses import replace

import cv2
import numpy as np
import osmium
import pytest
from benchmarks.map_depth import depth_errors_m
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.maps.town import EXTENT, Osm, town

from gela_envs import InputError, Pose
from gela_sim_bridge.city.render import SKY_DEPTH_M, render
from gela_sim_bridge.city.terrain import MATERIALS
from gela_sim_bridge.maps import osm as reading
from gela_sim_bridge.maps import tags
from gela_sim_bridge.maps.features import Extent
from gela_sim_bridge.maps.scene import open_scene
from gela_sim_bridge.maps.variants import MIRRORED, VARIANTS


def at(scene, north, east):
    """The underside, the height and the material's name or colour there."""
    square = scene.city.cells(np.array([north, east], float))
    material = scene.city.materials[square]
    looks = MATERIALS[material] if material < len(MATERIALS) else tuple(scene.city.palette[material])
    return scene.city.near_ground.undersides_m[square], scene.city.heights_m[square], looks


def is_solid(scene, north, east, up):
    return scene.city.solid(np.array([north, east, -up]) // 2, (1, 1, 1)).item()


@pytest.mark.parametrize(
    ("text", "metres"),
    [("12", 12), ("12 m", 12), ("12,5", 12.5), ("40'", 12.192), ("5'6\"", 1.6764), (" 9M;12", 9), ("tall", None)],
)
def test_heights_are_read_as_mappers_write_them(text, metres):
    assert tags.metres(text) == pytest.approx(metres)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("0123456789.,;'\" mftredGRAY#-_e٣"))
def test_any_tag_gives_a_value_or_none(text):
    outline = tags.outline({"height": text, "building:levels": text, "building:colour": text}, [])
    assert outline.height_m is None or 0 < outline.height_m <= 1000
    assert outline.colour is None or all(0 <= each <= 255 for each in outline.colour)


def test_a_degree_is_as_long_as_on_the_ellipsoid():
    assert Extent(45, 7, 0, 0).metres_per_degree == pytest.approx([111_132, 78_847], abs=1)


def test_buildings_have_their_heights_colours_courtyards_and_parts(tmp_path):
    osm = Osm()
    osm.box(0, 0, 20, 20, building="yes", height="40'", building__colour="#102030")
    osm.box(0, 30, 20, 50, building="yes", building__levels=10)
    osm.box(0, 60, 20, 80, building="yes")
    halves = osm.way([(40, 0), (40, 40), (80, 40)]), osm.way([(40, 0), (80, 0), (80, 40)])
    osm.relation(halves, [osm.box(50, 10, 70, 30)], building="yes", height=20)
    osm.box(100, 0, 140, 40, building="yes", height=100, building__colour="light grey")
    osm.box(100, 0, 140, 20, building__part="yes", height=16)
    osm.box(110, 4, 130, 16, building__part="yes", height=100)
    osm.box(160, 0, 170, 40, building__part="yes", height=14, min_height=10)
    osm.relation([987654], [osm.box(200, 0, 220, 20)], building="yes")  # its outer ring is missing
    osm.box(240, 0, 260, 20, building="yes", location="underground")
    osm.box(280, 0, 300, 20, building="yes", height=24)
    osm.box(280, 0, 290, 10, building__part="yes", height=30, min_height=24)
    scene = osm.scene(tmp_path)
    assert at(scene, 285, 5)[:2] == (0, 30)
    assert at(scene, 10, 10) == (0, 12, (16, 32, 48))
    assert [at(scene, 10, east)[1] for east in (40, 70)] == [30, 24]  # the second is the median of those known
    assert [at(scene, 60, east)[1] for east in (5, 20, 35)] == [20, 0, 20]
    assert [at(scene, 120, east)[1:] for east in (1, 10, 30)] == [(each, (211,) * 3) for each in (16, 100, 16)]
    assert [is_solid(scene, 165, 20, up) for up in (-1, 1, 9, 11, 13, 15)] == [True, False, False, True, True, False]
    assert at(scene, 210, 10)[1] == at(scene, 250, 10)[1] == 0


def test_the_ground_has_its_roads_parks_water_and_trees(tmp_path):
    osm = Osm()
    osm.box(10, 10, 30, 30, natural="water")
    osm.box(0, 0, 100, 100, leisure="park")
    osm.way([(60, -50), (60, 150)], highway="primary")
    osm.way([(200, -50), (200, 150)], highway="primary", tunnel="yes")
    osm.node((81, 81), natural="tree")
    osm.node((79, 81), highway="traffic_signals")
    osm.box(40, 110, 80, 140, building="yes", height=20)
    scene = osm.scene(tmp_path)
    assert [at(scene, north, 125)[:2] for north in (45, 60)] == [(0, 20), (6, 20)]  # it spans the road
    found = [at(scene, north, 20)[2] for north in (20, 45, 55, 65, 200)]
    assert found == ["water", "grass", "road", "road", "pavement"]
    assert (at(scene, 81, 81), at(scene, 81, 83)) == ((0, 8, "tree"), (4, 8, "tree"))
    assert at(scene, 79, 81) == (6, 8, "yellow")  # no crown hides a light


def test_a_frame_shows_a_light_overhead_and_a_shops_kind(own_town):
    city = open_scene(own_town).city
    rgb, depth_m = render(city, Pose(-19.5, 51, -3, 0), 128, 128)
    is_light = (rgb[..., 0] > 130) & (rgb[..., 2] < 40) & (rgb[..., 1] > 130)
    rows, columns = np.nonzero(is_light & (depth_m < 30))
    assert (rows.mean(), columns.mean()) == pytest.approx((64 - 64 * 4 / 20, 63.5), abs=4)
    assert depth_m[rows.max() + 3, 64] > 100  # one sees beneath it
    rgb, depth_m = render(city, Pose(0, 0, -3, 0), 64, 64)
    assert depth_m[32, 32] == pytest.approx(9.5, abs=0.1)
    assert rgb[36, 32] / 0.88 == pytest.approx(tags.place({"amenity": "cafe"}, None).front, abs=2)
    assert depth_m.max() < SKY_DEPTH_M


def test_signs_are_those_in_line_of_sight_within_fifty_metres(own_town):
    scene = open_scene(own_town)

    def read(north, east, up=3, yaw=math.pi / 2):
        return scene.signs.read(scene.city, Pose(north, east, -up, yaw))

    (sign,) = read(0, -30)
    assert sign[:2] == ("Café <Nster>", "cafe")
    assert sign[2:] == pytest.approx((-math.atan2(9.5, 30), math.hypot(9.5, 30)), rel=0.1)
    assert read(0, 30)[0].bearing_rad < -math.pi / 2  # behind
    assert read(0, -30, up=50) == []
    assert read(30, -44) == []  # round the corner
    assert read(-8, -50) == []  # between two that are just too far


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(-400, 400), st.sampled_from([-49.3, 51.1]), st.floats(-3, 3))
def test_the_mirror_image_is_one(own_town, north, east, yaw):
    scene, mirrored = open_scene(own_town), open_scene(own_town, MIRRORED)
    pose, twin = Pose(north, east, -3, yaw), Pose(north, -east, -3, -yaw)
    depths = render(scene.city, pose, 16, 16).depth_m, render(mirrored.city, twin, 16, 16).depth_m
    assert np.isclose(depths[0], depths[1][:, ::-1], rtol=1e-3).mean() > 0.95
    signs = [sign._replace(bearing_rad=pytest.approx(-sign.bearing_rad)) for sign in scene.signs.read(scene.city, pose)]
    assert mirrored.signs.read(mirrored.city, twin) == signs


@pytest.mark.parametrize("variant", range(1, len(VARIANTS)))
def test_a_variant_keeps_its_streets_clear_its_lights_up_and_its_buildings_standing(own_town, variant):
    scene, varied = open_scene(own_town), open_scene(own_town, variant)
    assert varied.number == scene.number + variant
    points = np.random.default_rng(0).uniform(-1, 1, (4000, 2)) * scene.extent.corners[0]
    heights_m = scene.city.heights_m[scene.city.cells(points)]
    alike = heights_m == varied.city.heights_m[varied.city.cells(points @ VARIANTS[variant])]
    assert alike.mean() > 0.97
    assert alike[heights_m > 8].mean() > 0.8
    middles = (np.floor(scene.lights / 2) + 0.5) * 2 @ VARIANTS[variant]
    assert len(middles) > 10
    assert (varied.city.near_ground.undersides_m[varied.city.cells(middles)] == 6).all()
    nodes = varied.city.cells(varied.streets.nodes)
    assert ((varied.city.heights_m[nodes] == 0) | (varied.city.near_ground.undersides_m[nodes] > 0)).all()


def test_a_map_as_people_save_it_gives_the_same_scene(own_town, tmp_path, gela):
    text = town().text()
    deleted = f"""<node id="9999" action="delete" lat="{EXTENT.latitude}" lon="{EXTENT.longitude}">
        <tag k="amenity" v="cafe"/></node></osm>"""
    edited = text.replace("<osm ", '<osm generator="JOSM" ').replace("</osm>", deleted).encode()
    forms = {
        "edited.osm": edited,
        "edited.osm.bz2": bz2.compress(edited),
        "a.osm.bz2": bz2.compress(text.encode()),
        "from Overpass.OSM": town().text(ways_first=True).encode(),
        "from JOSM.osm": town(first_id=-1, step=-1).text().encode(),
        "http:windows.osm": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
    source = osmium.FileProcessor(own_town.parent / "town.osm")
    with osmium.SimpleWriter(tmp_path / "a.osm.pbf", header=source.header) as writer:
        for item in source:
            writer.add(item)
    clean = open_scene(own_town)
    for name in (*forms, "a.osm.pbf"):
        features = reading.read_map(tmp_path / name)
        assert (len(features.buildings), len(features.lights)) == (24, 36), name
        assert len(features.streets.links) == len(clean.streets.links)
        assert sorted(place[:2] for place in features.places) == sorted(clean.signs.places)


def test_a_box_or_a_centre_takes_a_part(own_town, tmp_path, gela):
    latitude, longitude = EXTENT.degrees(np.array([50, 0]))
    (south, west), (north, east) = EXTENT.degrees(np.array([(0, -50), (100, 50)]))
    parts = {"a": ["--centre", latitude, longitude, "--side-m", 100], "b": ["--box", west, south, east, north]}
    for name, flags in parts.items():
        code, printed, _ = gela("scene", own_town.parent / "town.osm", "--out", tmp_path / name, *flags)
        assert (code, "100 by 100 m, with 1 buildings, 1 places" in printed) == (0, True)
        assert (at(open_scene(tmp_path / name), 0, 0)[1], at(open_scene(tmp_path / name), 45, 0)[1]) == (20, 0)
    assert cv2.imread(tmp_path / "a/scene.png").std() > 20


def test_bad_input_is_refused_and_nothing_is_written(own_town, tmp_path, gela, monkeypatch):
    good, far = own_town.parent / "town.osm", town()
    far.node((30_000, 0))
    files = {"far.osm": far.text(bounds=False), "cut.osm": town().text()[:3000], "empty.osm": Osm().text(bounds=False)}
    for name, text in (files | {"a.geojson": "{}", "text.pbf": "hello"}).items():
        (tmp_path / name).write_text(text, "utf-8")
    refusals = {
        "at most 10 km each way. Choose a part": [tmp_path / "far.osm"],
        "cut.osm is not a whole": [tmp_path / "cut.osm"],
        "text.pbf is not a whole": [tmp_path / "text.pbf"],
        "has no nodes": [tmp_path / "empty.osm"],
        "must end in .osm": [tmp_path / "a.geojson"],
        "is not a file": [tmp_path / "none.osm"],
        "Choose a smaller one": [good, "--box", 13, 52, 14, 53],
        "is no box": [good, "--box", 14, 52, 13, 53],
        "the order of the numbers": [good, "--centre", 13.4, 52.5],
        "Give either": [good, "--side-m", 500],
    }
    for message, arguments in refusals.items():
        code, _, errors = gela("scene", *arguments, "--out", tmp_path / "out")
        assert (code, message in errors) == (2, True), errors
    assert "already exists" in gela("scene", good, "--out", own_town)[2]
    monkeypatch.setattr(reading, "LARGEST_FILE_BYTES", 100)
    assert "osmium extract" in gela("scene", good, "--out", tmp_path / "out")[2]
    assert not (tmp_path / "out").exists()


def test_a_damaged_or_later_scene_is_refused(own_town, tmp_path):
    replace(open_scene(own_town), credit="mine").save(tmp_path)
    description = (tmp_path / "scene.json").read_text("utf-8")
    (tmp_path / "scene.npz").write_bytes((tmp_path / "scene.npz").read_bytes()[:-9])
    with pytest.raises(InputError, match="missing or damaged"):
        open_scene(tmp_path)
    (tmp_path / "scene.json").write_text(description.replace('"version":1', '"version":2'), "utf-8")
    with pytest.raises(InputError, match="Upgrade gela-nav"):
        open_scene(tmp_path)


@pytest.mark.parametrize("name", ["midtown", "east-village"])
def test_depth_to_real_buildings_agrees_with_their_outlines(real_data, name):
    errors_m = depth_errors_m(real_data / f"maps/{name}.osm", buildings=20, seed=1)
    assert len(errors_m) == 20
    assert np.abs(errors_m).max() < 3
