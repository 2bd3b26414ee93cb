"""Running a policy or a baseline over a split, each episode exactly once."""

import logging
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gela_agent import Policy, load_policy
from gela_agent.devices import Precision, choose_device
from gela_agent.registry import policy_name
from gela_core import InputError
from gela_core.files import replacing
from gela_envs import Agent, Behaviour, Ending, Task, Trajectory, World, WorldOptions, find_task
from gela_envs.replay import replay
from gela_envs.scores import mean_scores
from gela_envs.served import served_settings
from gela_sim_bridge.policy.client import PolicyClient
from gela_training.config.train import TrainConfig
from gela_training.data.collector import Job, in_order, require_some_flown
from gela_training.distributed.actors import collectors
from gela_training.evaluation.analysis import Analysis
from gela_training.runs.mirror import is_uri
from gela_training.runs.monitor import progress_bar
from gela_training.runs.run import Run, find_checkpoint

_LAST_PICTURES = 5  # a second on each episode's end


@dataclass(frozen=True)
class Evaluation:
    trajectories: list[Trajectory]  # in the split's order, without their observations
    metrics: dict[str, float]  # empty on a split without goals
    _world: World
    _seed: int = 0

    @property
    def world(self) -> World:
        """Closed, so good only for its options and its episodes."""
        return self._world

    @property
    def not_flown(self) -> list[str]:
        """The episodes that a failing simulator cut short. They count as failures, scored where they stood."""
        return [each.episode_id for each in self.trajectories if each.ending == Ending.FAULT]

    def write(self, path: str | Path) -> None:
        """The task's result file."""
        options = self._world.options
        options.task.write_results(Path(path), options, self.trajectories)

    def film(self, path: str | Path, episodes: int = 8) -> None:
        """Run the first episodes again, one after another, and write them as an MP4."""
        from gela_envs.pictures.video import recording

        actions = {number: each.actions.tolist() for number, each in enumerate(self.trajectories[:episodes])}
        behaviour = Behaviour(seed=self._seed, keep_observations=False)
        with closing(self._world.options.open()) as world, replacing(Path(path)) as scratch, recording(scratch) as add:
            for _ in replay(world, actions, None, lambda _: add(world.picture(0)), behaviour):
                for _ in range(_LAST_PICTURES):
                    add(world.picture(0))


def evaluate(
    policy: str | Path | Agent,
    task: str | Task | type[Task],
    split: str = "val_unseen",
    *,
    envs: int = 0,
    agents: int | None = None,
    device: str = "auto",
    seed: int = 0,
    analysis: bool = False,
    labels: str | None = None,
    depth_weights: str | None = None,
    colour_model: str | None = None,
    keys: str | Path | None = None,
    precision: Precision | None = None,
    **environment: Any,
) -> Evaluation:
    """`policy` is a run, a checkpoint, a policy server's address, a baseline's name or an `Agent`.

    A `Policy` acts greedily, served or not; others sample. `keys` are for a policy server that has some.
    `precision` is for a policy in this process; actors use float32.
    `analysis` adds a GELA policy's `sap`, `ea_e2l` and `ea_l2e` to the metrics. For the last two, `labels` is a
    folder of `{split}_gel.jsonl`, "captions" or "objects" to make some, or "none"; by default, the data's own.
    `depth_weights` and `colour_model` say where a drone's frozen encoders are now, if they have moved.
    `task` is a name, "my.module:NAME" or a `Task`. Other keywords are its options, such as `data` and `wrappers`.
    """
    if seed < 0:
        raise InputError(f"seed must be at least 0, not {seed}.")
    if isinstance(policy, str) and policy.startswith("tcp://"):
        with PolicyClient(policy, keys) as client:
            return evaluate(client, task, split, envs=envs, agents=agents, seed=seed, analysis=analysis, **environment)
    options = find_task(task).options(**environment, split=split)
    if isinstance(policy, str) and policy in options.task.baselines():
        agent, options = options.task.baseline(policy, options), options.for_baseline()
    else:
        agent = _agent(policy, options.task, device, {"depth_weights": depth_weights, "colour_model": colour_model})
        _warn_of_another_world(policy, options)
    if isinstance(agent, PolicyClient):
        options = options.changed(**served_settings(agent.description, options.task))
        for name, value in environment.items():
            if isinstance(value, int) and value != getattr(options, name):
                logging.getLogger(__name__).warning("The served policy sets %s to %s.", name, getattr(options, name))
    if isinstance(agent, Policy):
        agent.precision = precision or agent.precision
        options = agent.interface.applied_to(
            options.changed(observation="indices"), "cpu" if envs else str(agent.device)
        )
    world = options.listing()
    if isinstance(agent, Policy):
        agent.attach(world)
    if absent := set(environment.get("scenes") or ()) - set(world.episode_scenes.tolist()):
        raise InputError(f"{world.source} has no episodes to fly in scene {min(absent)}. Leave it out.")
    looking_inside = Analysis(agent, world, labels) if analysis else None
    episodes = range(len(world.episode_ids))
    behaviour = Behaviour(greedy=isinstance(agent, Policy | PolicyClient), seed=seed, keep_observations=False)
    job = Job.of(world, episodes, behaviour)
    with (
        collectors(
            envs, agents, options, [policy_name(agent) if isinstance(agent, Policy) else f"{type(agent).__module__}:"]
        ) as pool,
        progress_bar() as bar,
    ):
        ended = bar.track(pool.collect(job, agent), len(episodes), task_id=bar.add_task("evaluating", note=""))
        trajectories = in_order(episodes, world, require_some_flown(ended))
        inside = looking_inside.figures(pool) if looking_inside else {}
    return Evaluation(
        trajectories, mean_scores([trajectory.metrics for trajectory in trajectories]) | inside, world, seed
    )


def own_world(config: TrainConfig) -> dict[str, Any]:
    """The wrappers and options that make a run's world differ from its task's usual one, where it is scored."""
    left_out = find_task(config.task).Options.TRAINING
    return {
        name: value
        for name, value in {"wrappers": config.wrappers, **config.options}.items()
        if name not in left_out and value != ()
    }


def _warn_of_another_world(policy: object, options: WorldOptions) -> None:
    if not (isinstance(policy, str | Path) and not is_uri(policy) and (run := Run(policy)).config.is_file()):
        return
    with suppress(InputError):  # its stages need not be installed where it is scored
        usual = options.task.options()
        for name, value in own_world(run.read_config()).items():
            if options.task.has(name) and getattr(options, name) == getattr(usual, name) != value:
                logging.getLogger(__name__).warning(
                    "%s was trained with %s=%r, which is not given here.", policy, name, value
                )


def open_policy(source: str | Path, device: str, **places: str | None) -> Policy:
    """That of a run or a checkpoint. `places` are a drone's `depth_weights` and `colour_model`, if they have moved."""
    return _with_encoders_at(load_policy(find_checkpoint(source), str(choose_device(device))), places)


def _with_encoders_at(policy: Policy, places: Mapping[str, str | None]) -> Policy:
    moved: dict[str, Any] = {name: place for name, place in places.items() if place}
    if policy.interface.eyes and moved:
        policy.interface = replace(policy.interface, eyes=replace(policy.interface.eyes, **moved))
    return policy


def _agent(policy: str | Path | Agent, task: Task, device: str, places: Mapping[str, str | None]) -> Agent:
    if not isinstance(policy, str | Path):
        return _with_encoders_at(policy, places) if isinstance(policy, Policy) else policy
    if not (is_uri(policy) or Path(policy).expanduser().exists()):
        names = ", ".join(task.baselines())
        raise InputError(f"{policy} is not a run, a checkpoint or a baseline of {task.name} ({names}). Check the path.")
    return open_policy(policy, device, **places)
