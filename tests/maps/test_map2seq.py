"""The task map2seq: its files, scores, labels and signs."""

import json
import shutil
import unicodedata
from dataclasses import replace
from itertools import pairwise
from random import Random
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.city import SIZES
from tests.tiny import SIZES as MODEL_SIZES
from tests.tiny import flight_config

from gela_agent import Interface
from gela_agent.encoders.frame_encoder import Eyes, with_frame_encoder
from gela_agent.grounding.sign_reading import SeenSigns
from gela_agent.policies.drone.policy import AerialGela
from gela_core.cache import digest
from gela_core.identity.digests import file_digest
from gela_envs import Behaviour, InputError, Sign, rollout
from gela_envs.aerial.labels.phrases import FlightPhrase
from gela_envs.aerial.labels.targets import told_in_order
from gela_envs.aerial.map2seq.built_in import built_in_folder
from gela_envs.aerial.map2seq.metrics import edit_distance, street_scores
from gela_envs.aerial.map2seq.task import MAP2SEQ
from gela_envs.aerial.streets.directions import describe
from gela_envs.aerial.streets.flights import StreetFlight, Streetscape
from gela_envs.aerial.streets.generating import intricate_flights, random_flights
from gela_envs.aerial.streets.graph import StreetGraph
from gela_envs.aerial.streets.names import named_places
from gela_envs.aerial.streets.sides import mirrored_text, turn_labels
from gela_envs.aerial.world.signs import SignEncoder
from gela_envs.language.phrases import noun_phrases
from gela_envs.language.vocabulary import Vocabulary
from gela_sim_bridge.maps.features import StreetLinks
from gela_sim_bridge.maps.scene import open_scene
from gela_tools.flights.pilot import Logbook
from gela_training import evaluate, preset, train
from gela_training.stages.pretraining import PretrainConfig


@pytest.fixture
def data(tmp_path):
    """A copy of the built-in town's files, with few routes."""
    folder = shutil.copytree(built_in_folder(), tmp_path / "map2seq")
    for path in (folder / "data").glob("*.json"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:8]))
    return tmp_path


@pytest.fixture(scope="module")
def flights():
    streets = Streetscape(open_scene(MAP2SEQ.options().map_folder))
    return list(random_flights(streets, np.ones(len(streets.graph.nodes), bool), 60, Random(0)))


def test_scores_have_their_worked_values():
    nodes = np.array([(10.0 * each, 0) for each in range(6)] + [(50, 30), (50, 40)])
    graph = StreetGraph(StreetLinks(nodes, np.array([*pairwise(range(6)), (6, 7)])))  # each link one way only
    route = [0, 1, 2, 3]
    assert street_scores(graph, route, route, True) == {"tc": 1, "spd": 0, "sed": 1}
    assert street_scores(graph, [0, 1, 2], route, True) == {"tc": 1, "spd": 1, "sed": 0.75}
    assert street_scores(graph, [0, 1, 2, 3, 4], route, True) == {"tc": 1, "spd": 1, "sed": 0.8}
    assert street_scores(graph, [0, 1], route, True) == {"tc": 0, "spd": 2, "sed": 0}
    assert street_scores(graph, route, route, False) == {"tc": 0, "spd": 0, "sed": 0}
    assert street_scores(graph, [0, 7], route, True) == {"tc": 0, "spd": 2, "sed": 0}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(*[st.lists(st.integers(0, 3), max_size=7)] * 3)
def test_edit_distance_is_a_metric(first, second, third):
    assert edit_distance(list(b"kitten"), list(b"sitting")) == 3
    assert edit_distance(first, second) == edit_distance(second, first) >= abs(len(first) - len(second))
    assert (edit_distance(first, second) == 0) == (first == second)
    assert edit_distance(first, third) <= edit_distance(first, second) + edit_distance(second, third)


def test_a_result_file_is_told_from_aerialvlns_and_scores_the_same(data, tmp_path, gela):
    flags = ["--task", "map2seq", "--data", data, "--split", "dev", "--json"]
    small = ["--rgb-size", 16, "--depth-size", 16, "--out", tmp_path / "out.json"]
    code, printed, errors = gela("eval", "teacher", *flags, *small)
    assert code == 0, errors
    scored = json.loads(gela("score", tmp_path / "out.json", *flags)[1])
    assert scored == json.loads(printed)
    assert (scored["tc"], scored["sr"]) == (1, 1)
    assert "TC" in gela("table", tmp_path / "out.json", "--data", data)[1]
    assert gela("data", "validate", "--task", "map2seq", "--data", data)[0] == 0
    stopped = evaluate("stop", "map2seq", "dev", data=data, envs=0, simulator="none").trajectories
    assert all(each.metrics["tc"] == 0 and each.metrics["spd"] > 20 for each in stopped)


def test_the_built_in_town_never_changes():
    digests = [file_digest(path) for path in sorted(built_in_folder().glob("*/**/*.*"))]
    assert digest(digests) == "00832120e5846fa08c88"


def test_a_pilots_flight_succeeds_by_task_completion_and_not_by_the_drones_radius(data, tmp_path):
    options = MAP2SEQ.options(data=data, split="dev", simulator="none")
    logbook = Logbook(tmp_path / "mine", options.dataset(), [0, 1], options)
    first, second = rollout(options.open(1), None, [0, 1], Behaviour())
    logbook.add(first)
    logbook.add(msgspec.structs.replace(second, metrics=second.metrics | {"tc": 0.0, "sr": 1.0}))
    assert logbook.successes == [first.episode_id]
    assert logbook.summary == "1 of 2 flights succeeded."


def test_no_observation_depends_on_the_route(data):
    path = data / "map2seq/data/dev.json"
    record = json.loads(path.read_text().splitlines()[0])
    shorter = record | {"instructions_id": "short", "route_panoids": record["route_panoids"][:3]}
    path.write_text(f"{json.dumps(record)}\n{json.dumps(shorter)}\n")
    world = MAP2SEQ.options(data=data, split="dev", **SIZES).open(2)
    both = np.arange(2)
    world.start(both, both, both.astype(np.uint64))
    signs = 0
    for _ in range(50):
        world.step(both, world.teach(both[:1]).repeat(2))
        observation = world.observe(both)
        assert all(np.array_equal(*rows) for rows in observation.values())
        signs += observation["sign_kind"].any()
    assert signs


def test_the_splits_made_from_train_keep_to_its_streets(data):
    def episodes(split):
        return json.loads(MAP2SEQ.options(data=data, split=split).dataset().path.read_text())["episodes"]

    whole, fit, held_out, augmented = map(episodes, ("train", "fit", "held_out", "augmented"))
    assert sorted(each["episode_id"] for each in fit + held_out) == sorted(each["episode_id"] for each in whole)
    assert held_out[0]["goals"][0]["position"][0] >= max(each["goals"][0]["position"][0] for each in fit)
    routes = json.loads((MAP2SEQ.options(data=data, split="augmented").dataset().folder / "routes.nodes").read_text())
    allowed = {node for each in fit for node in routes[each["episode_id"]]}
    assert len(routes) > 2 * len(fit)
    assert {node for nodes in routes.values() for node in nodes} == allowed
    assert held_out[0]["episode_id"] not in {each["trajectory_id"] for each in augmented}
    walked = evaluate("teacher", "map2seq", "augmented@10", data=data, envs=0, **SIZES).trajectories
    assert [each.metrics["tc"] for each in walked] == [1] * 10


def test_files_as_people_save_them_read_the_same_and_bad_ones_are_named(data):
    def read():
        options = MAP2SEQ.options(data=data, split="dev")
        return file_digest(options.dataset().path), open_scene(options.map_folder).signs.places

    clean = read()
    for path in (data / "map2seq").glob("*/**/*.*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read() == clean
    faults = {
        "graph/nodes.txt": ("a,0,north,1", r"nodes.txt, line \d+: .* panoid,yaw,latitude,longitude"),
        "graph/links.txt": ("node0,0,nowhere", r"links.txt, line \d+: .* no node 'nowhere'"),
        "osm/graph/pois.txt": ("1,0,-30,{name", r"pois.txt, line \d+: its tags are not JSON"),
        "data/dev.json": ('{"instructions_id": 1}', r"dev.json, line \d+: .*navigation_text"),
    }
    for name, (line, message) in faults.items():
        path = data / "map2seq" / name
        whole = path.read_bytes()
        path.write_bytes(whole + line.encode())
        with pytest.raises(InputError, match=message):
            read()
        path.write_bytes(b"")
        with pytest.raises(InputError, match=rf"{path.name} (is empty|has no routes)"):
            read()
        path.write_bytes(whole)
    (data / "map2seq/osm/graph/pois.txt").unlink()
    with pytest.raises(InputError, match=r"pois\.txt does not exist"):
        read()


def test_generated_directions_tell_each_turn_in_order_and_its_word_is_found_again(flights):
    told = [describe(flight, Random(number)) for number, flight in enumerate(flights)]
    texts = [text for text, _ in told]
    right = total = 0
    for (text, phrases), flight, guesses in zip(told, flights, turn_labels(texts, flights), strict=True):
        assert not set(text) & set("{}()|")
        assert told_in_order(phrases) == phrases
        assert phrases[-1].steps[1] == len(flight.poses) - 1
        true = {each.span for each in phrases if text[slice(*each.span)] in ("left", "right")}
        right += len(true & {each.span for each in guesses})
        total += len(true)
    assert total > 60
    assert right / total > 0.9


def test_a_turn_onto_a_divided_road_counts_once_whether_its_sides_count_apart_or_not():
    route = [(10.0 * each, 0) for each in range(7)] + [(60, 10.0 * each) for each in range(1, 6)]
    nodes = np.array([*route, (50, -10), (70, 0), (70, 10)])  # side streets at the corner, and before and after it
    links = np.array([*pairwise(range(len(route))), (5, 12), (6, 13), (7, 14)])
    streets = Streetscape(SimpleNamespace(streets=StreetLinks(nodes, links), lights=nodes[[5, 7]]))
    flight = StreetFlight(streets, list(range(len(route))))
    assert [(each.turn, each.is_double) for each in flight.junctions] == [("right", True)]
    assert [(each.turn, each.is_double) for each in flight.crossings] == [("right", False), ("", False)]


def test_intricate_flights_turn_more_than_random_ones(flights):
    def turns(some):
        return np.mean([sum(bool(junction.turn) for junction in each.junctions) for each in some])

    chosen = list(intricate_flights(iter(flights), among=3))
    assert len(chosen) == len(flights) // 3
    assert turns(chosen) > turns(flights) + 0.3


def test_names_are_found_as_people_write_them(flights):
    flight = StreetFlight(flights[0].streets, flights[0].nodes)
    names = ["Dunkin' Donuts", "Café Mogador", "Starbucks", "The Left Bank", "Chase Bank", "Chase Bank"]
    some = flights[0].places[0]
    flight.places = [some._replace(name=name, kind="shop", at_m=70 * number) for number, name in enumerate(names)]
    flight.places += [some._replace(name="", kind="bus stop")]
    text = "Pass dunkin donuts, a bus stop, a shop, Cafe Mogadore and Starbuck's. Turn left at TD Bank. Stop at Chase."
    found = [(text[slice(*span)], place.name, place.at_m) for span, place in named_places(text, flight)]
    assert [each[:2] for each in found] == [
        ("dunkin donuts", names[0]),
        ("bus stop", ""),
        ("Cafe Mogadore", names[1]),
        ("Starbuck's", names[2]),
        ("Chase", names[4]),
    ]
    assert found[-1][2] == 350


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_name_is_found_however_its_accents_are_saved(flights, form):
    flight = StreetFlight(flights[0].streets, flights[0].nodes)
    flight.places = [flights[0].places[0]._replace(name="Crème Brûlée")]
    text = unicodedata.normalize(form, "Stop at Crème Brûlée.")
    assert [span for span, _ in named_places(text, flight)] == [(len("Stop at "), len(text) - 1)]


def test_a_pointer_is_taught_only_phrases_that_are_in_order():
    phrases = [FlightPhrase((number, number + 1), (0, row)) for number, row in enumerate([10, 80, 30, 30, 5, 60])]
    assert [each.steps[1] for each in told_in_order(phrases)] == [10, 30, 30, 60]


def test_mirroring_exchanges_sides_and_leaves_just_alone():
    text = "Left, then turn right after Wright's on the right-hand side. Stop right before the leftmost door."
    mirrored = "Right, then turn left after Wright's on the left-hand side. Stop right before the rightmost door."
    assert (mirrored_text(text), mirrored_text(mirrored)) == (mirrored, text)


def test_the_phrase_finder_keeps_proper_names_whole():
    text = (
        "Pass Bank of America, AT&T and a bus stop. Duane Reade is near. Turn Left at Dunkin' Donuts, and stop by it."
    )
    found = [text[start:end] for start, end in noun_phrases(text)]
    assert found == ["Bank of America", "AT&T", "bus stop", "Duane Reade", "Dunkin' Donuts"]


def test_a_word_is_given_the_place_of_the_sign_that_fits_it_best():
    text = "pass the bean then stop at joe pizza or a bank"
    vocabulary = Vocabulary.from_aerial_corpus([text, "ray cafe"])
    signs = [Sign("Ray Pizza", "cafe", np.pi, 25), Sign("Joe Pizza", "cafe", 0, 12), Sign("", "bank", -np.pi / 2, 4)]
    (ids,) = vocabulary.encode([text])
    (named,) = SeenSigns.of(SignEncoder(vocabulary)([signs]), [np.array(ids)], np.array([1])).named
    assert np.flatnonzero(named.any(axis=1)).tolist() == [6, 7, 10]
    assert named[6:8, :8].sum(axis=0) == pytest.approx([0, 0, 0, 0, 0, 1, 0, 0])  # 12 m ahead
    assert named[10, -3] < 0  # on the left


def test_the_presets_drone_replays_what_it_did_and_reads_its_signs():
    world = with_frame_encoder(MAP2SEQ.options(split="dev"), Eyes("histogram", 16, 16)).open(3)
    torch.manual_seed(0)
    model = replace(preset("map2seq-cpu").model, **MODEL_SIZES, text_encoder=None)
    policy = AerialGela(Interface.of(world), model).eval()
    policy.attach(world)
    acted = {}

    def watch(step):
        for episode, logits in zip(step.slots.tolist(), step.logits, strict=True):
            acted.setdefault(world.episode_ids[episode], []).append(logits)

    walked = list(rollout(world, policy, range(3), Behaviour(teacher_share=0.999999), watch))
    replayed = policy.replay(walked).logits.detach().numpy()
    assert replayed == pytest.approx(np.concatenate([acted[each.episode_id] for each in walked]), abs=1e-4)
    for each in walked:
        each.observations["sign_name"][:] = each.observations["sign_kind"][:] = 0
    assert np.abs(policy.replay(walked).logits.detach().numpy() - replayed).max() > 1e-3


@pytest.mark.slow
def test_every_stage_learns_from_the_streets_labels(data, tmp_path):
    config = (
        flight_config(imitation=1, dagger=1).for_task("map2seq").with_settings(data=data, split="fit", max_steps=90)
    )
    pretraining = PretrainConfig(
        steps=2, batch_size=2, mlm=0, itm=0, sar=0, sprel=0, mrc=0, sap=0, validation_samples=4
    )
    model = replace(preset("map2seq-cpu").model, **MODEL_SIZES, text_encoder=None)
    validation = replace(config.validation, split="held_out", metrics=("tc",))
    train(replace(config, model=model, pretrain=pretraining, validation=validation), tmp_path / "run")
    logged = {name for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines() for name in json.loads(line)}
    assert {"loss/epp", "loss/lbp", "loss/elsa", "loss/pointer"} <= logged


@pytest.mark.slow
def test_the_teacher_flies_real_routes_among_real_buildings(real_data, tmp_path):
    folder = tmp_path / "map2seq"
    shutil.copytree(real_data / "map2seq", folder, copy_function=shutil.copyfile)
    (folder / "osm").chmod(0o755)
    shutil.copyfile(real_data / "maps/east-village.osm", folder / "osm/area.osm")
    options = MAP2SEQ.options(data=tmp_path, split="held_out")
    assert open_scene(options.map_folder).city.heights_m.max() > 42  # more than any invented block has
    walked = evaluate("teacher", "map2seq", "held_out@60", data=tmp_path, envs=0, **SIZES).trajectories
    assert {each.ending.name for each in walked} == {"STOPPED"}
    assert np.mean([each.metrics["tc"] for each in walked]) > 0.95
