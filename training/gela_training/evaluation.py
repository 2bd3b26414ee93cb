"""Running a policy or a baseline over a split, each episode exactly once."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gela_agent import Policy, load_policy
from gela_agent.baselines import BASELINES
from gela_envs import Agent, Behaviour, Trajectory
from gela_envs.indoor.annotations import Task
from gela_envs.indoor.options import IndoorOptions
from gela_envs.indoor.world import IndoorWorld
from gela_envs.scores import mean_scores
from gela_envs.text import SPECIAL_TOKENS, Vocabulary
from gela_sim_bridge import InputError
from gela_training.actors import collectors
from gela_training.collector import Job, in_job_order
from gela_training.learner import choose_device
from gela_training.monitor import progress_bar
from gela_training.run import find_checkpoint


@dataclass(frozen=True)
class Evaluation:
    trajectories: list[Trajectory]  # in the split's order
    metrics: dict[str, float]  # empty on a split without goals


def evaluate(
    policy: str | Path | Policy,
    task: Task,
    split: str = "val_unseen",
    *,
    envs: int = 0,
    agents: int | None = None,
    device: str = "auto",
    seed: int = 0,
    **environment: Any,
) -> Evaluation:
    """`policy` is a run, a checkpoint, a `Policy` or a baseline's name. Policies act greedily.

    Other keywords are the environment's, such as `data` and `features`.
    """
    if seed < 0:
        raise InputError(f"seed must be at least 0, not {seed}.")
    agent = _agent(policy, device)
    environment |= {"task": task, "split": split, "observation": "indices"}
    if not (isinstance(agent, Policy) and agent.interface.feature_width):
        environment |= {"features": "none"}
    options = IndoorOptions(**environment)
    if isinstance(agent, Policy):
        world = IndoorWorld(agent.interface.applied_to(options))
        agent.attach(world)
    else:  # a baseline reads no words, so it should not need a download
        world = IndoorWorld(replace(options, tokenizer=Vocabulary(SPECIAL_TOKENS)))
    job = Job(world.options, range(len(world.episode_ids)), Behaviour(greedy=isinstance(agent, Policy), seed=seed))
    with collectors(envs, agents) as pool, progress_bar() as bar:
        task_id = bar.add_task("evaluating", note="")
        ended = bar.track(pool.collect(job, agent), len(job.episodes), task_id=task_id)
        trajectories = in_job_order(job, world, iter(ended))
    return Evaluation(trajectories, mean_scores([trajectory.metrics for trajectory in trajectories]))


def _agent(policy: str | Path | Policy, device: str) -> Agent | None:
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str) and policy in BASELINES:
        return BASELINES[policy]
    if not Path(policy).expanduser().exists():
        raise InputError(f"{policy} is not a run, a checkpoint or a baseline ({', '.join(BASELINES)}). Check the path.")
    return load_policy(find_checkpoint(policy), str(choose_device(device)))
