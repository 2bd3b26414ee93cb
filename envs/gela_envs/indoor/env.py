"""The classes behind `R2R-v0` and `CVDN-v0`."""

from typing import Any

from gela_envs.gym_api import WorldEnv, WorldVectorEnv
from gela_envs.indoor.options import IndoorOptions
from gela_envs.indoor.world import IndoorWorld


class R2REnv(WorldEnv):
    """Room-to-Room: follow an instruction through a building.

    Actions, `Discrete(14)`
        0 is STOP; k walks to the k-th candidate, in HAMT's order. A masked action costs a step and
        leaves the agent where it is.

    Observation (entry k of a candidate array belongs to action k)
        instruction          token ids, padded with 0
        panorama             (36, width) view features; absent with features="none"
        panorama_row         in its place with observation="indices": a row of `env.world.features`
        view_index           the view that the agent faces, 0 to 35
        previous_action      0 at the start
        action_mask          1 for STOP and for each candidate
        candidate_view       the view that shows the candidate
        candidate_heading    radians to the right of the agent's heading
        candidate_elevation  radians above the horizon
        candidate_distance   metres
        candidate_visited    1 if the agent has stood there in this episode

    Reward
        A move earns ±1 for getting nearer to the goal or farther, plus its change in nDTW, less
        2·(1 − distance) for walking away from within 1 m. STOP earns 2 + 2·nDTW within 3 m, else −2.

    Ending
        Terminated by STOP; truncated after 15 decisions.

    Info
        `episode_id`, `instruction`, `action_mask`, `viewpoint`, `view_index`, `candidates` (viewpoint
        ids, for actions 1 and up) and `teacher_action`. The last step adds `metrics`. A split without
        goals has no teacher or metrics, and its rewards are 0.

    Arguments
        The fields of `IndoorOptions`: `data`, `split`, `features`, `observation`, `tokenizer` and more.
    """

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(IndoorWorld(IndoorOptions("r2r", **options)), render_mode)


class CVDNEnv(WorldEnv):
    """Cooperative Vision-and-Dialog Navigation: head for the room that a dialog is about.

    Actions, observation, info and arguments are `R2REnv`'s. The instruction is the dialog's turns and
    then the target object; `supervision` picks the path that the teacher follows.

    Reward
        A move earns ±1 for getting nearer to the goal room or farther. STOP earns 2 in it, else −2.

    Ending
        Terminated by STOP; truncated after 30 decisions.
    """

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(IndoorWorld(IndoorOptions("cvdn", **options)), render_mode)


class R2RVectorEnv(WorldVectorEnv):
    """`num_envs` agents of `R2REnv`, sharing one copy of the data. Their `candidates` are read-only."""

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(IndoorWorld(IndoorOptions("r2r", **options), num_envs), render_mode)


class CVDNVectorEnv(WorldVectorEnv):
    """`num_envs` agents of `CVDNEnv`, sharing one copy of the data."""

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(IndoorWorld(IndoorOptions("cvdn", **options), num_envs), render_mode)
