"""Everything that decides a training run. Each field is a flag of `gela train`, and its comment the help."""

from collections.abc import Mapping
from dataclasses import InitVar, asdict, dataclass, field, fields, replace
from enum import Enum
from pathlib import Path
from typing import Any, Self

from gela_agent import Eyes, GelaConfig, RecurrentConfig
from gela_agent.devices import Precision
from gela_agent.registry import POLICIES
from gela_core.errors import InputError, require_at_least, require_choice
from gela_core.settings import as_tuple, only_with, without_none
from gela_envs import Task, find_task
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.task import built_in_tasks
from gela_envs.wrappers.base import WRAPPERS
from gela_sim_bridge.opening import OWN_SIMULATORS
from gela_training.config.stage_list import NamedStages, changed_list, chosen_list, name_stages
from gela_training.data.splits import ValidationConfig
from gela_training.stages.imitation import DaggerConfig
from gela_training.stages.pretraining import PretrainConfig
from gela_training.stages.stage import STAGES, StageConfig

# The task's options that the trainer sets for itself: from the frame encoder, and for each stage.
SET_BY_TRAINER = {"observation", "rgb_size", "depth_size", "collisions", "phrase_labels"}
_FLIGHT_OPTIONS = {"scenes", "plan_round_obstacles", "gpus", "depth_vis_scenes", "client", "max_restarts"}
_FLIGHT_OPTIONS |= {"call_deadline_s", "start_deadline_s"}
# The largest sizes, in whichever group they are. They are beyond any use, and stop a slip from filling the memory.
_NAMES_BY_CEILING = {
    256: ("text_layers", "panorama_layers", "cross_layers", "text_encoder_layers", "map_layers"),
    4_096: ("learners",),
    16_384: ("hidden", "critic_hidden", "alignment_rank", "max_candidates", "text_shares"),
    65_536: ("feed_forward", "batch_size", "group_size", "batches_per_collection"),
    100_000: ("max_tokens", "max_steps", "text_positions", "history_steps", "recent_steps", "pooled_steps"),
    100_000_000: ("episodes_per_round", "paths", "validation_samples"),
}
_CEILINGS = {name: ceiling for ceiling, names in _NAMES_BY_CEILING.items() for name in names}


@dataclass(frozen=True, init=False)
class TrainConfig:
    """All that decides a training run.

    Each stage and each of the task's options is also a keyword and an attribute, as in `replace(config, data=FOLDER)`
    and `config.dagger`. A user's own part may be given as itself or as "my.module:NAME".
    """

    task: str = "r2r"  # r2r, cvdn, reverie, r4r, rxr, aerial, map2seq, or my.module:NAME
    # Those of the task's options that are set. `replace` changes only those that it is given, and None unsets one.
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    episodes: int | None = None  # train on a fixed random sample of the split; None is all
    extra_split: str | None = None  # such as "prevalent": every other update of imitation and RL draws from it

    policy: str = "gela"  # gela, map or my.module:Class; for a drone, also seq2seq or cma
    policy_settings: tuple[str, ...] = ()  # NAME=VALUE, for fields of the `Config` of your own policy
    model: GelaConfig = GelaConfig()
    recurrent: RecurrentConfig = only_with("simulator", RecurrentConfig())
    eyes: Eyes = only_with("rgb_size", Eyes())
    # The first weights, and with them the model's sizes: a run or a checkpoint of either world, a file that HAMT
    # or GELA released, "bert", or "bert:MODEL" with a hub name or a folder.
    init: str | None = None

    # In the order that they run, and as often as wanted: pretrain, align, imitation, dagger, spoken, interactive, rl,
    # or my.module:NAME. One with no steps is skipped.
    stages: tuple[StageConfig, ...] = ()
    inflection_weight: float | None = None  # of steps where the label changes; None is HAMT's plain sum over steps
    validation: ValidationConfig = ValidationConfig()

    envs: int = 8  # Ray actors; 0 collects in this process, on the learner's device
    agents: int | None = None  # episodes that each runs at once; None: 2, or 64 with neither Ray nor a simulator
    policy_server: bool = False  # actors act through one batching server on the learner's device, and hold no weights
    learners: int = 1  # with more, Ray Train runs them, each on a GPU if there are any, and they divide every batch
    device: str = "auto"  # "cpu", "cuda" or "cuda:N"; "auto" takes a GPU if there is one
    micro_batch_tokens: int = 16384  # bounds the learner's memory, and does not change the gradient
    # Micro-batches replayed at once on a CPU, each on one core. That suits small models, whose operations are too
    # short for PyTorch's own threads. It changes which random numbers are drawn; 1 leaves threading to PyTorch.
    replay_threads: int = 1
    save_every_s: float = 300.0  # besides after each validation and on Ctrl-C
    seed: int = 0  # for the first weights, and for all chance in training
    precision: Precision = "float32"  # the learner's; bfloat16 speeds up a large model where the device has it
    compile: bool = False  # fuse GELA's feed-forward layers with torch.compile, which needs a C compiler
    wandb: str | None = None  # also log to this project of Weights & Biases, which needs the `wandb` extra

    # `dataclasses.replace` passes this on, so a copy can look up the stages and options of the config that it is from.
    _original: InitVar[Any] = property(lambda self: self)  # noqa: RUF009

    def __init__(self, task: str | Task | type[Task] = "r2r", *, _original: Self | None = None, **given: Any) -> None:
        found_task = find_task(task)
        options = {**(_original.options if _original else {}), **given.pop("options", {})}
        values = {each.name: given.pop(each.name, each.default) for each in fields(self)}
        stage_changes = {name: value for name, value in given.items() if isinstance(value, StageConfig)}
        for name in given.keys() - stage_changes.keys():
            if not is_option(name, found_task):
                require_choice("setting", name, [*values, *found_task.Options.names()])
            options[name] = given[name]

        # A run records its parts by name, and its options as values that JSON can hold.
        values["task"] = task if isinstance(task, str) else found_task.name
        values["policy"] = POLICIES.name_of(values["policy"])
        values["options"] = {name: _plain(name, value) for name, value in sorted(without_none(options).items())}
        if values["stages"] is (_original or TrainConfig).stages:
            stages = changed_list(values["stages"], stage_changes)
        else:
            earlier = _original.named_stages if _original else {}
            stages = chosen_list(as_tuple(values["stages"]), earlier, stage_changes, found_task)
        vars(self).update(values, stages=tuple(stages))
        for name in stage_changes.keys() - STAGES.built_in.keys():
            require_choice("stage", name, self.named_stages)
        self._check()

    def _check(self) -> None:
        require_at_least(0, envs=self.envs, seed=self.seed)
        require_at_least(1, agents=self.agents, learners=self.learners, replay_threads=self.replay_threads)
        require_at_least(1, episodes=self.episodes, micro_batch_tokens=self.micro_batch_tokens)
        require_at_least(1, inflection_weight=self.inflection_weight)
        if self.policy_server and not self.envs:
            raise InputError("With no actors, nothing would use the policy server. Pass --no-policy-server.")
        if not self.active_stages:
            raise InputError("One of the `stages` must have steps.")
        if len({stage.features for stage in self.active_stages.values() if stage.uses_store}) > 1:
            raise InputError("DAgger and imitation from the store share their episodes. Give both the same features.")

    def __getattr__(self, name: str) -> Any:
        """Returns the stage or the option of that name. One that is not set has its defaults."""
        if not name.startswith("_"):  # pickle asks for such names before there are any fields
            if name in self.named_stages:
                return self.named_stages[name]
            if name in STAGES.built_in:
                return STAGES.find(name)()
            task = find_task(self.task)
            if is_option(name, task):
                return self.options[name] if name in self.options else _plain(name, getattr(task.options(), name, None))
        raise AttributeError(f"A TrainConfig has no setting `{name}`.")

    @property
    def named_stages(self) -> NamedStages:
        return name_stages(self.stages)

    @property
    def active_stages(self) -> NamedStages:
        return {name: stage for name, stage in self.named_stages.items() if stage.steps}

    @property
    def store_settings(self) -> DaggerConfig:
        """The DAgger stage that sizes the store and its round 0. Any may name the run that lends that round."""
        stages = self._stages_of(DaggerConfig)
        first = stages[0] if stages and stages[0].steps else self.dagger
        return replace(first, teacher_run=next((each.teacher_run for each in stages if each.teacher_run), None))

    @property
    def phrase_labels(self) -> str | None:
        """Pre-training's labels, which a drone's world gives to the other stages too."""
        return next((stage.labels for stage in self._stages_of(PretrainConfig) if stage.labels), None)

    @property
    def split(self) -> str:
        return self.options.get("split", "train")

    @property
    def world_options(self) -> Any:
        """The task's `Options`, with its defaults for those that are not set."""
        return find_task(self.task).options(**{**self.options, "split": self.split})

    @property
    def flight_options(self) -> set[str]:
        """The names of the options that say how a simulator is run. Their flags begin with `--flight.`."""
        return _FLIGHT_OPTIONS if issubclass(find_task(self.task).Options, AerialOptions) else set()

    @property
    def part_names(self) -> list[str]:
        """The names of all the parts that other processes must be able to import."""
        names = [self.task, self.policy, *self.options.get("wrappers", ()), *self.world_options.own_parts]
        for stage in self.active_stages.values():
            names += [*stage.objectives, STAGES.name_of(type(stage))]
        return names

    def with_settings(self, **settings: Any) -> Self:
        """Returns a copy with those of the task's options set. None is the task's default."""
        return replace(self, options=settings)

    def with_stage(self, name: str, **settings: Any) -> Self:
        """Returns a copy with those settings of a stage changed."""
        return replace(self, **{name: replace(getattr(self, name), **settings)})

    def for_task(self, name: str | Task) -> Self:
        """Returns a copy for another task, without the options that it lacks, and with room for its texts."""
        task = find_task(name)
        if task.name == self.task:
            return self
        unset = {option: None for option in self.options if not task.has(option)}
        tokens = self.options.get("max_tokens") or task.defaults.get("max_tokens", 0)
        model = replace(self.model, text_positions=max(self.model.text_positions, tokens))
        return replace(self, task=task.name, options=unset, model=model)

    def _stages_of(self, kind: type) -> list[Any]:
        """Returns those that have steps first."""
        return sorted((stage for stage in self.stages if isinstance(stage, kind)), key=lambda stage: not stage.steps)


def is_option(name: str, task: Task) -> bool:
    """Another built-in task's counts too, so that one program can read or unset `features` in any config."""
    return task.has(name) or any(other.has(name) for other in built_in_tasks())


def _plain(name: str, value: Any) -> Any:
    if name == "wrappers":
        return tuple(WRAPPERS.name_of(wrapper) for wrapper in as_tuple(value))
    if name == "simulator" and value is not None:
        return OWN_SIMULATORS.name_of(value)
    if isinstance(value, set):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return tuple(_plain(name, each) for each in value)
    if isinstance(value, Enum):
        return value.value
    return str(value) if isinstance(value, Path) else value


def require_below_ceilings(config: TrainConfig) -> None:
    _require_below({**config.options, **asdict(config)}, prefix="")
    for name, stage in config.named_stages.items():
        _require_below(asdict(stage), prefix=f"{name}.")


def _require_below(settings: Mapping[str, Any], prefix: str) -> None:
    for name, value in settings.items():
        ceiling = _CEILINGS.get(name)
        if isinstance(value, dict):
            _require_below(value, prefix=f"{prefix}{name}.")
        elif ceiling and any(isinstance(each, int) and each > ceiling for each in as_tuple(value)):
            raise InputError(f"`{prefix}{name}` is {value}, over the limit of {ceiling:,}. Lower it.")
