"""The indoor environments. Each is a `TaskEnv`, and is here to say what its actions and observations mean."""

from functools import partial

from gela_envs.gym_api import BuiltInEnv
from gela_envs.indoor.world.batches import IndoorVectorEnv


class R2REnv(BuiltInEnv):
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
        text, history, surroundings, choices
                             strings, with observation="text": the instruction, where the agent has been,
                             captions of what is round it, and a line for each action that is allowed

    Reward
        A move earns ±1 for getting nearer to the goal or farther, plus its change in nDTW, less
        2·(1 − distance) for walking away from within 1 m. STOP earns 2 + 2·nDTW within 3 m, else −2.
        On a path that turns back, a move's goal is the end of its current leg, unless reward="hamt".

    Ending
        Terminated by STOP; truncated after 15 decisions.

    Info
        `episode_id`, `instruction`, `action_mask`, `viewpoint`, `view_index`, `candidates` (viewpoint
        ids, for actions 1 and up) and `teacher_action`. The last step adds `metrics`. A split without
        goals has no teacher or metrics, and its rewards are 0.

    Arguments
        The fields of `IndoorOptions`: `data`, `split`, `features`, `observation`, `tokenizer` and more.
    """

    TASK = "r2r"


class CVDNEnv(BuiltInEnv):
    """Cooperative Vision-and-Dialog Navigation: head for the room that a dialog is about.

    Actions, observation, info and arguments are `R2REnv`'s. The instruction is the dialog's turns and
    then the target object; `supervision` picks the path that the teacher follows.

    Reward
        A move earns ±1 for getting nearer to the goal room or farther. STOP earns 2 in it, else −2.
        Following the reference path, and stopping at its end, earn 0 at least, unless reward="hamt".

    Ending
        Terminated by STOP; truncated after 30 decisions.
    """

    TASK = "cvdn"


class R4REnv(BuiltInEnv):
    """Room-for-Room: follow two of R2R's instructions, one after the other, along a path that often loops.

    It is `R2REnv` with 30 decisions and 100 tokens. `spl` compares with the reference path's length.
    """

    TASK = "r4r"


class RxREnv(BuiltInEnv):
    """Room-Across-Room: follow a long instruction in English, Hindi or Telugu, along a path that may wander.

    It is `R2REnv` with 20 decisions and 250 tokens, which on real data are XLM-R's. `languages` picks some.
    """

    TASK = "rxr"


class ReverieEnv(BuiltInEnv):
    """REVERIE: find the object that a short errand is about, and name it. What is not said here is as in `R2REnv`.

    Actions, `Discrete(74)`
        0 to 13 are `R2REnv`'s. 14 + k stops, and names the k-th object of the viewpoint; STOP itself names none.

    Observation (entry k of an object array belongs to action 14 + k, and `action_mask` tells which there are)
        object_view       the view that shows the object
        object_heading    radians to the right of the agent's heading
        object_elevation  radians above the horizon
        object_size       its box's width and height, as shares of a view's
        object_features   (60, width), only with the argument `object_features`
        object_row        in its place with observation="indices": rows of `env.world.object_features.values`

    Reward
        A move earns ±1 for getting nearer to a viewpoint that sees the object from nearby, or farther. Stopping earns 2
        at one, else −2. Following the reference path earns 0 at least. Which object is named earns nothing.

    Info
        Also `objects`: their ids, for actions 14 and up.
    """

    TASK = "reverie"


R2RVectorEnv = partial(IndoorVectorEnv, R2REnv.TASK)
CVDNVectorEnv = partial(IndoorVectorEnv, CVDNEnv.TASK)
R4RVectorEnv = partial(IndoorVectorEnv, R4REnv.TASK)
RxRVectorEnv = partial(IndoorVectorEnv, RxREnv.TASK)
ReverieVectorEnv = partial(IndoorVectorEnv, ReverieEnv.TASK)
