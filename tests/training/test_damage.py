"""Runs that meet an outage, a damaged file or a mistake."""

import json
from dataclasses import dataclass, replace

import pytest
from examples.wanderer import Wanderer
from tests.city import city_methods, episode, serving, write_split
from tests.tiny import flight_config, run_config

from gela_agent import Decisions, load_policy
from gela_envs import InputError, SimulatorFault
from gela_sim_bridge.pose import Pose
from gela_training import Objective, train
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run


class Failing:
    """A city whose renderer fails at each distance north for which `fails` is true."""

    def __init__(self, folder, monkeypatch):
        monkeypatch.setattr("gela_sim_bridge.airsim.running._RECONNECT_PAUSE_S", 0)
        self.fails, self.frames, self._own = lambda _: False, 0, city_methods(scene=5, rgb_size=16, depth_size=16)
        self.methods = self._own | {"simGetImages": self._images}
        self._data = write_split(folder, [episode(f"E{n}", [1] * n, trajectory_id=str(n)) for n in range(1, 7)])

    def config(self, port):
        config = flight_config(imitation=1)
        config = replace(config, imitation=replace(config.imitation, from_store=True), agents=1, split="train")
        config = replace(config, validation=replace(config.validation, split="train@1"), max_steps=8)
        return config.with_settings(data=self._data, simulator=f"airsim://127.0.0.1:{port}", max_restarts=0)

    def _images(self, requests, vehicle, external):
        if self.fails(self._own["simGetVehiclePose"](vehicle)["position"]["x_val"]):
            raise ValueError("the renderer is lost")
        self.frames += 1
        return self._own["simGetImages"](requests, vehicle, external)


def stored(folder):
    return sorted(each.episode_id for each in TrajectoryStore(Run(folder).store))


def test_an_outage_ends_a_run_and_resuming_flies_only_what_was_lost(tmp_path, monkeypatch):
    city, out = Failing(tmp_path / "data", monkeypatch), tmp_path / "run"
    with serving(city.methods) as port:
        city.fails = lambda _: city.frames >= 10
        with pytest.raises(SimulatorFault, match=r"Round 0 lacks 3 of its 6 episodes.*resume"):
            train(city.config(port), out)
        assert stored(out) == ["E1", "E2", "E3"]
        city.fails = lambda _: False
        train(city.config(port), out, resume=True)
    assert stored(out) == [f"E{n}" for n in range(1, 7)]


def test_a_simulator_that_is_still_starting_on_resume_costs_nothing(tmp_path, monkeypatch):
    city, out, failures = Failing(tmp_path / "data", monkeypatch), tmp_path / "run", iter([True])
    with serving(city.methods) as port:
        city.fails = lambda _: city.frames >= 2
        with pytest.raises(SimulatorFault):
            train(city.config(port), out)
        city.fails = lambda _: next(failures, False)
        train(city.config(port), out, resume=True)
    assert len(stored(out)) == 6


def test_episodes_that_cannot_be_flown_do_not_block_those_after_them(tmp_path, monkeypatch):
    city = Failing(tmp_path / "data", monkeypatch)
    starts = [Pose(-100 * (0 < n < 4), n, -70, 0) for n in range(9)]
    write_split(tmp_path / "data", [episode(f"E{n}", [1], start) for n, start in enumerate(starts)])
    with serving(city.methods) as port:
        city.fails, config = lambda north: north < -50, city.config(port)
        train(replace(config, dagger=replace(config.dagger, teacher_episodes=None)), tmp_path / "run")
    assert stored(tmp_path / "run") == ["E0", "E4", "E5", "E6", "E7", "E8"]


def test_a_short_outage_costs_nothing(tmp_path, monkeypatch):
    city, failures = Failing(tmp_path / "data", monkeypatch), iter(range(3))  # enough to give up the scene
    city.fails = lambda _: city.frames >= 2 and next(failures, None) is not None
    with serving(city.methods) as port:
        train(city.config(port), tmp_path / "run")
    assert len(stored(tmp_path / "run")) == 6


@pytest.mark.slow
def test_an_episode_that_cannot_be_flown_is_warned_of_and_tried_on_resume(tmp_path, monkeypatch, caplog):
    city, out = Failing(tmp_path / "data", monkeypatch), tmp_path / "run"
    with serving(city.methods) as port:
        city.fails, config = lambda north: north > 27, city.config(port)
        train(config, out)
        assert (len(stored(out)), "Round 0 lacks 1 of its 6 episodes" in caplog.text) == (5, True)
        city.fails = lambda _: False
        train(replace(config, imitation=replace(config.imitation, steps=2)), out, resume=True)
    assert len(stored(out)) == 6


DAMAGES = {
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "missing": lambda path: path.unlink(),
    "one number": lambda path: path.write_bytes(path.read_bytes().replace(b"\x00" * 8, b"\x01" + b"\x00" * 7)),
}


@pytest.mark.matrix
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_round_is_named_and_collected_again(tmp_path, damage, caplog):
    config, run = run_config(dagger=4), Run(tmp_path / "run")
    train(config, run.folder, stop_after=3)
    whole = (shard := run.store / "000.msgpack").read_bytes()
    DAMAGES[damage](shard)
    with pytest.raises(InputError, match=r"000\.msgpack is missing, cut off or damaged"):
        list(TrajectoryStore(run.store))
    train(replace(config, dagger=replace(config.dagger, batch_size=64)), run.folder, resume=True)
    assert (str(shard) in caplog.text, shard.read_bytes(), len(stored(run.folder))) == (True, whole, 18)


@pytest.mark.parametrize("damage", ["zeroed", "cut"])
def test_a_round_whose_index_is_damaged_is_collected_again_and_the_others_are_kept(tmp_path, damage, caplog):
    config, run = run_config(dagger=4), Run(tmp_path / "run")
    train(config, run.folder, stop_after=3)
    whole = {path: path.read_bytes() for path in run.store.iterdir()}
    DAMAGES[damage](index := run.store / "000.json")
    with pytest.raises(InputError, match=r"000\.json is missing, cut off or damaged"):
        TrajectoryStore(run.store)
    train(config, run.folder, resume=True)
    assert str(index) in caplog.text
    assert {path: path.read_bytes() for path in whole} == whole


def test_a_round_that_grows_keeps_what_came_before_an_interrupt(tmp_path):
    train(run_config(dagger=1), tmp_path / "run")
    made = list(TrajectoryStore(Run(tmp_path / "run").store))[:6]

    def interrupted():
        yield from made[:2]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        TrajectoryStore(tmp_path).extend_round(0, interrupted(), 6)
    with (tmp_path / "000.msgpack").open("ab") as file:
        file.write(b"half of another")
    store = TrajectoryStore(tmp_path)
    assert store.lacking(0) == 4
    store.extend_round(0, made[2:], 4)
    assert [each.to_bytes() for each in TrajectoryStore(tmp_path)] == [each.to_bytes() for each in made]
    assert json.loads((tmp_path / "000.json").read_text())["lacking"] == 0


@dataclass(frozen=True)
class Slip(Objective):
    def losses(self, replay):
        return {"slip": replay.logits}


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_a_run_that_fails_in_its_first_update_does_not_block_the_next(tmp_path, prefix):
    config, out = run_config(dagger=1), f"{prefix}{tmp_path}/run"
    with pytest.raises(InputError, match="must be a tensor of one number"):
        train(replace(config, dagger=replace(config.dagger, objectives=(Slip(),))), out)
    train(config, out)
    assert Run(out).finished


def test_a_run_that_fails_later_is_kept(tmp_path):
    config = run_config(imitation=1, dagger=1)
    with pytest.raises(InputError, match="must be a tensor of one number"):
        train(replace(config, dagger=replace(config.dagger, objectives=(Slip(),))), tmp_path)
    assert Run(tmp_path).progress()[0] == {"imitation": 1}


class Clumsy(Wanderer):
    @dataclass(frozen=True)
    class Config:
        slip: str = ""
        sizes: tuple[int, ...] | None = None
        hidden: int = 8

    def step(self, observation, memories):
        decisions, memories = super().step(observation, memories)
        logits = decisions.logits
        return {
            "": (decisions, memories),
            "narrow": (Decisions(logits[:, :3]), memories),
            "flat": (Decisions(logits.flatten()), memories),
            "values": (Decisions(logits, logits[:, :1]), memories),
            "acting": (Decisions(logits, acting=logits.sum()), memories),
            "output": (Decisions(logits, outputs={"more": logits.sum()}), memories),
            "bare": (logits, memories),
            "forgetful": (decisions, None),
        }[self.config.slip]


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["imitation", "rl"])
def test_a_policys_slip_is_named(tmp_path, stage):
    causes = {"narrow": "`logits`", "flat": "`logits`", "acting": "`acting`"}
    causes |= {"values": "`values`"} if stage == "rl" else {}  # nothing else reads them
    for slip, cause in (causes | {"output": "'more'", "bare": "must return", "forgetful": "a memory"}).items():
        with pytest.raises(InputError, match=cause):
            train(run_config(**{stage: 1}, policy=Clumsy, policy_settings=(f"slip={slip}",)), tmp_path)


@pytest.mark.parametrize(
    ("text", "sizes"), [("4,2", (4, 2)), ("(4, 2)", (4, 2)), ("[4]", (4,)), ("", ()), ("None", None)]
)
def test_a_policys_setting_may_be_a_tuple(tmp_path, text, sizes):
    config = run_config(imitation=1, policy=Clumsy, policy_settings=(f"sizes={text}",))
    assert load_policy(train(config, tmp_path, stop_after=0)).config.sizes == sizes
