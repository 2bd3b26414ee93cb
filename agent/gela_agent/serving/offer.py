"""A policy as a server offers it: what it tells clients, and which of their observations it accepts."""

from gymnasium import spaces

from gela_agent.policies.hamt.policy import GelaPolicy
from gela_agent.policy import Policy
from gela_core import InputError
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.maps.world import with_map
from gela_envs.task import Sizes, find_task
from gela_sim_bridge.policy.protocol import Description, Layout, ServerLimits, blank_observation, layouts

_MOST_STEPS = 100_000


class Offer:
    """A served policy. It reads an environment's own observations, or with `policy.features` those of "indices"."""

    def __init__(self, policy: Policy, weights_version: int = 0, space: spaces.Dict | None = None) -> None:
        if policy.reads_text:
            raise InputError("The policy reads text, and the policy protocol carries only arrays. Run it in process.")
        self.policy, self.weights_version = policy, weights_version
        self.weights_hash = ""  # of all that decides its answers, if the weights are from a checkpoint
        self.inputs = {role: each for role, each in policy.trained_on.items() if role.endswith("features")}
        self.max_steps = policy.config.history_steps if isinstance(policy, GelaPolicy) else _MOST_STEPS
        if policy.interface.map_nodes:
            self.max_steps = policy.interface.map_steps + 1  # the last may follow a return
        boxes = {name: box for name, box in (space or _space(policy)).items() if isinstance(box, spaces.Box)}
        self._layouts = layouts({name: box.low for name, box in boxes.items()})
        self._bounds = {name: (box.low.min(), box.high.max()) for name, box in boxes.items()}

    def description(self, limits: ServerLimits = ServerLimits()) -> Description:
        interface = self.policy.interface
        return Description(
            task=interface.task,
            actions=interface.actions,
            observation=self._layouts,
            vocabulary=interface.vocabulary.tokens if interface.vocabulary else None,
            truncation=interface.truncation,
            max_steps=self.max_steps,
            weights_version=self.weights_version,
            limits=limits,
            tokenizer=interface.vocabulary.model if interface.vocabulary else None,
            weights_hash=self.weights_hash,
            inputs=self.inputs,
        )

    def warm_up(self) -> None:
        """Take two steps, so that no client waits for a download or a compiler, and a missing encoder shows now."""
        observation = blank_observation(self._layouts)
        try:
            self.policy.act(observation, self.policy.act(observation, [None])[1])
        except KeyError as error:
            raise InputError(
                f"The policy reads {error}, which its task's world shows only with a wrapper or an option. A server "
                "offers neither, so run it in process."
            ) from error

    def require_layouts(self, listed: dict[str, Layout], episodes: int) -> None:
        if listed.keys() != self._layouts.keys():
            raise InputError(f"Send exactly these arrays: {', '.join(self._layouts)}.")
        for name, one in self._layouts.items():
            if (listed[name].dtype, listed[name].shape) != (one.dtype, (episodes, *one.shape)):
                raise InputError(f"`{name}` must be {one.dtype} of shape {(episodes, *one.shape)}.")

    def require_values(self, observation: Arrays) -> None:
        """Refuses values out of range, since on a GPU a bad index would end every client's episodes."""
        for name, (low, high) in self._bounds.items():
            if not (low <= observation[name].min() and observation[name].max() <= high):
                raise InputError(f"`{name}` must be between {low:g} and {high:g}.")
        if not (observation["instruction"].any(axis=1).all() and observation["action_mask"][:, STOP].all()):
            raise InputError("Each episode needs an instruction, and STOP in its `action_mask`.")


def _space(policy: Policy) -> spaces.Dict:
    interface = policy.interface
    sizes = Sizes(
        interface.vocabulary_size,
        interface.max_tokens,
        interface.actions - interface.map_nodes,
        interface.objects,
        interface.feature_width,
        len(policy.features) if policy.features else 0,
        interface.object_width,
        (interface.eyes.rgb_size, interface.eyes.depth_size) if interface.eyes else None,
        interface.signs,
    )
    space = find_task(interface.task).observation_space(sizes)
    return with_map(space, interface.map_steps) if interface.map_nodes else space
