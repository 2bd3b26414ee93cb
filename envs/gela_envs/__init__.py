"""Navigation tasks and their worlds. Importing this package registers them as Gymnasium environments."""

import gymnasium

from gela_core import InputError, SimulatorFault
from gela_envs.contracts.rollout import Agent, Behaviour, Step, rollout
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Ending, World
from gela_envs.gym_api import TaskEnv, TaskVectorEnv
from gela_envs.options import WorldOptions
from gela_envs.scoring.results import Attempt
from gela_envs.scoring.scores import Metric
from gela_envs.served import served_settings
from gela_envs.task import Task, find_task
from gela_envs.wrappers.base import Subset, WorldWrapper
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, Sign, Simulator

__all__ = [
    "Agent",
    "Attempt",
    "Behaviour",
    "Ending",
    "Frame",
    "InputError",
    "Metric",
    "Pose",
    "Sign",
    "Simulator",
    "SimulatorFault",
    "Step",
    "Subset",
    "Task",
    "TaskEnv",
    "TaskVectorEnv",
    "Trajectory",
    "World",
    "WorldOptions",
    "WorldWrapper",
    "find_task",
    "rollout",
    "served_settings",
]

for _name, _class in {
    "R2R": "indoor.env:R2R",
    "CVDN": "indoor.env:CVDN",
    "REVERIE": "indoor.env:Reverie",
    "R4R": "indoor.env:R4R",
    "RxR": "indoor.env:RxR",
    "AerialVLN": "aerial.env:Aerial",
    "Map2Seq": "aerial.env:Map2Seq",
}.items():
    gymnasium.register(f"{_name}-v0", f"gela_envs.{_class}Env", vector_entry_point=f"gela_envs.{_class}VectorEnv")
