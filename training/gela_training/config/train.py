"""Everything that decides a training run. Each field is a flag of `gela train`, and its comment the help."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from enum import Enum
from pathlib import Path
from typing import Any, Literal, Self

from gela_agent import Eyes, GelaConfig, Policy, RecurrentConfig
from gela_agent.devices import Precision
from gela_agent.registry import POLICIES
from gela_core.errors import InputError, require_at_least
from gela_core.settings import as_tuple, only_with
from gela_envs import Task, find_task
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.language.vocabulary import Truncation
from gela_envs.wrappers.base import WRAPPERS, Wrapper
from gela_training.data.splits import ValidationConfig
from gela_training.stages.aligning import AlignConfig
from gela_training.stages.dagger import DaggerConfig
from gela_training.stages.imitation import ImitationConfig
from gela_training.stages.interactive import InteractiveConfig
from gela_training.stages.pretraining import PretrainConfig
from gela_training.stages.reinforcement import RlConfig
from gela_training.stages.spoken import SpokenConfig
from gela_training.stages.stage import STAGES, StageConfig

# The task's options that have a field of their own here. The task declares them, with their defaults and their help.
OPTION_FIELDS = (
    *("data", "features", "mix_features", "simulator", "split", "tokenizer", "max_tokens", "truncation", "max_steps"),
    *("max_candidates", "teacher", "supervision", "wrappers"),
)


@dataclass(frozen=True)
class FlightConfig:
    """The options of the aerial task that say how its simulator is run."""

    scenes: tuple[int, ...] | None = AerialOptions.scenes
    plan_round_obstacles: bool = AerialOptions.plan_round_obstacles
    gpus: tuple[int, ...] = AerialOptions.gpus
    depth_vis_scenes: tuple[int, ...] = AerialOptions.depth_vis_scenes
    client: Literal["own", "official"] = AerialOptions.client
    call_deadline_s: float = AerialOptions.call_deadline_s
    start_deadline_s: float = AerialOptions.start_deadline_s
    max_restarts: int = AerialOptions.max_restarts


FLIGHT_FIELDS = tuple(each.name for each in fields(FlightConfig))


@dataclass(frozen=True)
class TrainConfig:
    """All that decides a training run.

    A user's own part may be given as itself or as "my.module:NAME". An option of None is the task's default.
    """

    task: str | Task | type[Task] = "r2r"  # r2r, cvdn, reverie, r4r, rxr, aerial, or my.module:NAME
    data: str | None = None
    features: str | None = None
    mix_features: str | None = None
    simulator: str | None = None
    flight: FlightConfig = only_with("simulator", FlightConfig())
    split: str = "train"
    episodes: int | None = None  # train on a fixed random sample of the split; None is all
    extra_split: str | None = None  # such as "prevalent": every other update of imitation and RL draws from it
    tokenizer: str | None = None
    max_tokens: int | None = None
    truncation: Truncation = "keep_ends"
    max_steps: int | None = None
    max_candidates: int | None = None
    teacher: str | None = None
    supervision: str | None = None

    policy: str | type[Policy] = "gela"  # or my.module:Class; for a drone, also seq2seq or cma
    policy_settings: tuple[str, ...] = ()  # NAME=VALUE, for fields of the `Config` of your own policy
    model: GelaConfig = GelaConfig()
    recurrent: RecurrentConfig = only_with("simulator", RecurrentConfig())
    eyes: Eyes = only_with("rgb_size", Eyes())
    # The first weights, and with them the model's sizes: a run or a checkpoint of either world, a file that HAMT
    # or GELA released, "bert", or "bert:MODEL" with a hub name or a folder.
    init: str | None = None

    # In the order that they run, and as often as wanted: pretrain, align, imitation, dagger, spoken, interactive or rl,
    # with the settings of that name; or a stage with settings of its own, as my.module:NAME.
    stages: tuple[str | StageConfig, ...] = ("pretrain", "align", "imitation", "dagger", "spoken", "interactive", "rl")
    inflection_weight: float | None = None  # of steps where the label changes; None is HAMT's plain sum over steps
    pretrain: PretrainConfig = PretrainConfig()
    imitation: ImitationConfig = ImitationConfig()
    dagger: DaggerConfig = DaggerConfig()
    rl: RlConfig = RlConfig()
    validation: ValidationConfig = ValidationConfig()

    envs: int = 8  # Ray actors; 0 collects in this process, on the learner's device
    agents: int | None = None  # episodes that each runs at once; None: 2, or 64 with neither Ray nor a simulator
    policy_server: bool = False  # actors act through one batching server on the learner's device, and hold no weights
    learners: int = 1  # with more, Ray Train runs them, each on a GPU if there are any, and they divide every batch
    device: str = "auto"  # "cpu", "cuda" or "cuda:N"; "auto" takes a GPU if there is one
    micro_batch_tokens: int = 16384  # bounds the learner's memory, and does not change the gradient
    # Micro-batches replayed at once on a CPU, each on one core. That suits small models, whose operations are too
    # short for PyTorch's own threads. It changes which random numbers are drawn; 1 leaves threading to PyTorch.
    lanes: int = 1
    save_every_s: float = 300.0  # besides after each validation and on Ctrl-C
    seed: int = 0  # for the first weights, and for all chance in training
    precision: Precision = "float32"  # the learner's; bfloat16 speeds up a large model where the device has it
    compile: bool = False  # fuse GELA's feed-forward layers with torch.compile, which needs a C compiler

    wrappers: tuple[str | Wrapper, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)  # the task's others, such as `languages`
    wandb: str | None = None  # also log to this project of Weights & Biases, which needs the `wandb` extra
    interactive: InteractiveConfig = InteractiveConfig()
    spoken: SpokenConfig = only_with("features", SpokenConfig())
    align: AlignConfig = only_with("features", AlignConfig())

    def __post_init__(self) -> None:
        self._name_parts()
        require_at_least(0, envs=self.envs, seed=self.seed)
        require_at_least(1, agents=self.agents, micro_batch_tokens=self.micro_batch_tokens, lanes=self.lanes)
        require_at_least(1, episodes=self.episodes, inflection_weight=self.inflection_weight, learners=self.learners)
        if self.policy_server and not self.envs:
            raise InputError("With no actors, nothing would use the policy server. Pass --no-policy-server.")
        if not self.active_stages:
            raise InputError("One of the `stages` must have steps.")
        if len({stage.features for stage in self.active_stages.values() if stage.uses_store}) > 1:
            raise InputError("DAgger and imitation from the store share their episodes. Give both the same features.")
        for name in self.options.keys() & {*OPTION_FIELDS, *self.flight_options}:
            raise InputError(f"`{name}` has a field of its own in the config. Set it there, not among the `options`.")

    @property
    def named_stages(self) -> dict[str, StageConfig]:
        listed = listed_stages(self.stages).items()
        return {name: getattr(self, stage) if isinstance(stage, str) else stage for name, stage in listed}

    @property
    def active_stages(self) -> dict[str, StageConfig]:
        return {name: stage for name, stage in self.named_stages.items() if stage.steps}

    @property
    def store_settings(self) -> DaggerConfig:
        """Those that size the store and its round 0: the first DAgger stage's, or else `dagger`."""
        return next((stage for stage in self.active_stages.values() if isinstance(stage, DaggerConfig)), self.dagger)

    @property
    def settings(self) -> dict[str, Any]:
        """The task's options, as far as they are set."""
        flight = asdict(self.flight) if self.flight_options else {}
        given = {name: value for name in OPTION_FIELDS if (value := getattr(self, name)) != getattr(TrainConfig, name)}
        return given | flight | dict(self.options)

    def with_settings(self, **settings: Any) -> Self:
        """With those of the task's options set, each where it belongs. None is the default."""
        own = {name: settings.pop(name) for name in OPTION_FIELDS if name in settings}
        flight = {name: settings.pop(name) for name in self.flight_options if name in settings}
        return replace(
            self,
            **_or_defaults(own, TrainConfig),
            flight=replace(self.flight, **_or_defaults(flight, FlightConfig)),
            options={**self.options, **settings},
        )

    @property
    def part_names(self) -> list[str]:
        """Of all that other processes must be able to import."""
        stages = self.active_stages.values()
        objectives = (name for stage in stages for name in stage.objectives)
        return list(
            map(str, [self.task, self.policy, *self.wrappers, *objectives, *map(STAGES.name_of, map(type, stages))])
        )

    @property
    def flight_options(self) -> set[str]:
        """The task's options that `flight` holds. One that does not fly may have `scenes` of its own."""
        return set(FLIGHT_FIELDS) if issubclass(find_task(self.task).Options, AerialOptions) else set()

    def for_task(self, name: str | Task) -> Self:
        """For another task, without the options that it does not have."""
        task = find_task(name)
        foreign = dict.fromkeys(name for name in self.settings if not task.has(name))
        needed = 0 if task.name == self.task else self.max_tokens or task.defaults.get("max_tokens", 0)
        longest = max(self.model.text_positions, needed)
        return replace(self.with_settings(**foreign), task=task, model=replace(self.model, text_positions=longest))

    def _name_parts(self) -> None:
        """A run records its parts by name, and its stages and options as values that JSON can hold."""
        named = {
            "task": self.task if isinstance(self.task, str) else find_task(self.task).name,
            "policy": POLICIES.name_of(self.policy),
            "wrappers": tuple(map(WRAPPERS.name_of, as_tuple(self.wrappers))),
            "stages": tuple(listed_stages(as_tuple(self.stages)).values()),
            "options": {name: _plain(value) for name, value in self.options.items() if value is not None},
        }
        for name, value in named.items():
            object.__setattr__(self, name, value)


def listed_stages(stages: Iterable[str | StageConfig]) -> dict[str, str | StageConfig]:
    """Each under the name of its curves and flags. A stage that comes again gets a number: "dagger_2"."""
    found, counts = {}, Counter[str]()
    for stage in map(_listed_stage, stages):
        counts[name := stage if isinstance(stage, str) else _group_name(type(stage))] += 1
        found[name if counts[name] == 1 else f"{name}_{counts[name]}"] = stage
    return found


def with_stages(base: TrainConfig, names: Iterable[str] | None) -> dict[str, str | StageConfig]:
    """Those that are named, or else the config's. One of a user's that the config has already keeps its settings."""
    known, asked = listed_stages(base.stages), listed_stages(base.stages if names is None else names)
    return {
        name: known[name] if not isinstance(stage, str) and type(known.get(name)) is type(stage) else stage
        for name, stage in asked.items()
    }


def stage_name(stage: str | StageConfig) -> str:
    """As --stages takes it."""
    return stage if isinstance(stage, str) else STAGES.name_of(type(stage))


def _listed_stage(stage: str | StageConfig | type[StageConfig]) -> str | StageConfig:
    """A built-in name stays, and stands for the config's field of that name."""
    if isinstance(stage, str) and stage in STAGES.built_in:
        return stage
    found = STAGES.find(stage) if isinstance(stage, str) else stage
    STAGES.name_of(found if isinstance(found, type) else type(found))  # which refuses what could not be recorded
    return found() if isinstance(found, type) else found


def _group_name(kind: type) -> str:
    """Such as "self_imitation" for `SelfImitationConfig`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__.removesuffix("Config") or "own").lower()


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | set):
        return tuple(map(_plain, sorted(value) if isinstance(value, set) else value))
    return value.value if isinstance(value, Enum) else str(value) if isinstance(value, Path) else value


def _or_defaults(settings: dict[str, Any], kind: type) -> dict[str, Any]:
    return {name: getattr(kind, name) if value is None else value for name, value in settings.items()}
