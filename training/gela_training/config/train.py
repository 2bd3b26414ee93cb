"""Everything that decides a training run. Each field is a flag of `gela train`, and its comment the help."""

from dataclasses import dataclass
from typing import Literal

from gela_agent import GelaConfig, RecurrentConfig
from gela_agent.devices import Precision
from gela_agent.encoders.frame_encoder import Eyes
from gela_agent.proxy.grounding import BoxFrame, GroundingLoss
from gela_agent.proxy.losses import Form
from gela_core import InputError
from gela_envs.aerial.options import AerialOptions
from gela_envs.indoor.annotations import Supervision
from gela_envs.landmarks import PhraseKind
from gela_envs.tasks import Task
from gela_envs.text import Truncation

StageName = Literal["pretrain", "imitation", "dagger", "rl"]
_PROXY_TASKS = ("mlm", "mrc", "itm", "sap", "sar", "sprel", "gel")


def _require_between(low: float, high: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not low <= value <= high:
            bounds = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
            raise InputError(f"{name} must be {bounds}, not {value}.")


def _require_at_least(low: float, **settings: float | None) -> None:
    _require_between(low, float("inf"), **settings)


@dataclass(frozen=True)
class StageConfig:
    """What every stage has. Each starts a fresh AdamW from the weights that the stage before it left."""

    steps: int = 0  # updates; 0 skips the stage
    batch_size: int = 64  # episodes
    learning_rate: float = 1e-3
    warmup_steps: int = 0  # the rate rises linearly over these
    final_rate_share: float = 1.0  # and then falls linearly, to this share of itself at the last step
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.01
    decay_vectors: bool = True  # False exempts biases and the norms' gains
    clip_norm: float = 40.0  # of the gradient, the critic's aside
    validate_every: int = 500  # steps; a stage's last step and the end of a DAgger round validate too
    collisions: bool = False  # in the air: whether they end the flights that this stage collects
    features: str | None = None  # indoors: this stage's own file, in place of the run's features and mix_features

    def __post_init__(self) -> None:
        _require_at_least(1, batch_size=self.batch_size, validate_every=self.validate_every)
        _require_at_least(0, steps=self.steps, warmup_steps=self.warmup_steps, learning_rate=self.learning_rate)
        _require_at_least(0, weight_decay=self.weight_decay, clip_norm=self.clip_norm)
        _require_between(0, 1, final_rate_share=self.final_rate_share, epsilon=self.epsilon)
        _require_between(0, 0.999999, **{"the first beta": self.betas[0], "the second beta": self.betas[1]})

    def rate_at(self, step: int) -> float:
        """The learning rate for a step, counted from 0."""
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        gone = (step - self.warmup_steps) / max(self.steps - self.warmup_steps, 1)
        return self.learning_rate * (1 - gone * (1 - self.final_rate_share))


@dataclass(frozen=True)
class PretrainConfig(StageConfig):
    """Proxy tasks on the teacher's episodes. Each step draws one task by the weights; 0 leaves a task out."""

    betas: tuple[float, float] = (0.9, 0.98)
    epsilon: float = 1e-6
    decay_vectors: bool = False
    clip_norm: float = 5.0

    mlm: float = 5.0  # masked words
    mrc: float = 2.0  # the image classes of masked steps; it needs features with logits
    itm: float = 2.0  # matching the instruction with its path
    sap: float = 1.0  # the next action
    sar: float = 1.0  # its angles, and the progress so far
    sprel: float = 1.0  # the angles between views
    gel: float = 2.0  # the grounding losses, from one pass

    grounding: tuple[GroundingLoss, ...] = ("epp", "lbp", "elsa")  # with none, the other tasks take their steps
    form: Form = "code"  # of those losses: as the released code computes them, or as the paper writes them
    box_frame: BoxFrame = "agent"  # "world" is the released code's, whose x a model can only learn by heart
    phrases: PhraseKind = "all"
    # A folder of {split}_gel.jsonl, by default R2R/annotations/pretrain; or "captions" or "objects" to make labels.
    labels: str | None = None
    splits: tuple[str, ...] = ()  # pooled, in place of the run's split and extra_split; the first has the labels
    max_tokens: int | None = 100  # None is the run's
    feature_dropout: float = 0.0
    validation_samples: int = 512  # for each task

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_at_least(0, **{name: getattr(self, name) for name in _PROXY_TASKS})
        _require_at_least(1, validation_samples=self.validation_samples)
        _require_between(0, 0.99, feature_dropout=self.feature_dropout)
        if not self.task_weights:
            raise InputError("Pre-training needs a task whose weight is above 0.")

    @property
    def task_weights(self) -> dict[str, float]:
        weights = {name: getattr(self, name) for name in _PROXY_TASKS if name != "gel" or self.grounding}
        return {name: weight for name, weight in weights.items() if weight}


@dataclass(frozen=True)
class ImitationConfig(StageConfig):
    """Cross-entropy on the teacher's own episodes."""

    from_store: bool = False  # collect them once, as DAgger's round 0, and not anew for each epoch


@dataclass(frozen=True)
class DaggerConfig(StageConfig):
    """Cross-entropy on all episodes so far: the teacher's, then rounds driven by the best policy yet."""

    steps_per_round: int = 100
    episodes_per_round: int = 2000
    teacher_episodes: int | None = None  # in round 0; None is the whole training split
    teacher_share: float = 0.5  # the chance that the teacher's action is executed, in round 1
    teacher_share_decay: float = 0.5  # each later round multiplies it by this; 1 keeps it constant
    store_limit_gb: float = 20.0  # a run that would store more is refused; nothing is ever dropped

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_at_least(1, steps_per_round=self.steps_per_round, episodes_per_round=self.episodes_per_round)
        _require_at_least(1, teacher_episodes=self.teacher_episodes)
        _require_between(0, 1, teacher_share=self.teacher_share, teacher_share_decay=self.teacher_share_decay)

    @property
    def rounds(self) -> int:
        return -(-self.steps // self.steps_per_round)


@dataclass(frozen=True)
class RlConfig(StageConfig):
    """A2C on one batch of the policy's own episodes, plus imitation on another batch."""

    imitation_weight: float = 0.2  # 0 is A2C alone
    discount: float = 0.9
    entropy_weight: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_at_least(0, imitation_weight=self.imitation_weight, entropy_weight=self.entropy_weight)
        _require_between(0, 1, discount=self.discount)


@dataclass(frozen=True)
class ValidationConfig:
    """How the best checkpoint is chosen."""

    split: str = "val_seen"
    held_out_scenes: int = 0  # if positive, this many training scenes are kept out of training and used instead
    episodes: int | None = None  # a fixed random sample of this size; None is all
    metrics: tuple[str, ...] = ("sr", "spl")  # the checkpoint with the highest sum is the best
    collisions: bool = True  # in the air

    def __post_init__(self) -> None:
        _require_at_least(0, held_out_scenes=self.held_out_scenes)
        _require_at_least(1, episodes=self.episodes, metrics=len(self.metrics))


@dataclass(frozen=True)
class FlightConfig:
    """How the simulator is run in the air."""

    scenes: tuple[int, ...] | None = None  # fly only these
    plan_round_obstacles: bool = False  # give the teacher the scene's occupancy grid
    # Vulkan's adapter numbers, which Unreal's processes take in turn. Empty: every GPU that Ray counts on their node.
    gpus: tuple[int, ...] = ()
    depth_vis_scenes: tuple[int, ...] = AerialOptions.depth_vis_scenes  # whose depth is read from DepthVis
    client: Literal["own", "official"] = "own"
    call_deadline_s: float = AerialOptions.call_deadline_s
    start_deadline_s: float = AerialOptions.start_deadline_s
    max_restarts: int = AerialOptions.max_restarts  # within one episode


@dataclass(frozen=True)
class TrainConfig:
    task: Task = "r2r"
    data: str | None = None  # the folder that holds R2R/ and CVDN/, or AerialVLN's train.json; None is built in
    features: str | None = None  # an HDF5 or TSV file, or "none" for geometry only
    mix_features: str | None = None  # a second file, or "st" or "smo": each training step draws one of the two
    simulator: str | None = None  # in the air: embedded (the default), airsim://HOST:PORT or unreal://SCENES_FOLDER
    flight: FlightConfig = FlightConfig()
    split: str = "train"
    episodes: int | None = None  # train on a fixed random sample of the split; None is all
    extra_split: str | None = None  # such as "prevalent": every other update of imitation and RL draws from it
    # A model's name, a vocab.txt, or "train" for the training split's own words. None: the ids of `_enc`
    # files, or else BERT's; in the air, train_vocab.txt. With --init, the checkpoint's vocabulary is kept.
    tokenizer: str | None = None
    max_tokens: int | None = None  # None: 60 in R2R, 100 in CVDN, 300 in the air
    truncation: Truncation = "keep_ends"  # "hamt" cuts [CLS] or [SEP] off long texts, as released checkpoints expect
    max_steps: int | None = None  # decisions per episode; None: 15 in R2R, 30 in CVDN, 500 in the air
    max_candidates: int | None = None  # indoors; None: 13
    teacher: Literal["reference", "goal", "lag", "recorded"] | None = None  # None: "reference"; in the air, "lag"
    supervision: Supervision | None = None  # CVDN's reference path; None: "trusted", or "mixed" with HAMT's files

    policy: str = "gela"  # or my.module:Class; in the air, also seq2seq or cma
    policy_settings: tuple[str, ...] = ()  # NAME=VALUE, for fields of the `Config` of your own policy
    model: GelaConfig = GelaConfig()
    recurrent: RecurrentConfig = RecurrentConfig()
    eyes: Eyes = Eyes()
    # The first weights, and with them the model's sizes: a run or a checkpoint of either world, a file that HAMT
    # or GELA released, "bert", or "bert:MODEL" with a hub name or a folder.
    init: str | None = None

    stages: tuple[StageName, ...] = ("pretrain", "imitation", "dagger", "rl")  # in the order that they run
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
    seed: int = 0
    precision: Precision = "float32"  # the learner's; bfloat16 speeds up a large model where the device has it
    compile: bool = False  # fuse GELA's feed-forward layers with torch.compile, which needs a C compiler

    def __post_init__(self) -> None:
        _require_at_least(0, envs=self.envs, seed=self.seed)
        _require_at_least(1, agents=self.agents, micro_batch_tokens=self.micro_batch_tokens, lanes=self.lanes)
        _require_at_least(1, episodes=self.episodes, inflection_weight=self.inflection_weight, learners=self.learners)
        if self.policy_server and not self.envs:
            raise InputError("With no actors, nothing would use the policy server. Pass --no-policy-server.")
        if len(set(self.stages)) < len(self.stages) or not self.active_stages:
            raise InputError("`stages` must name each stage at most once, and one of them must have steps.")
        shares_store = self.imitation.from_store and {"imitation", "dagger"} <= self.active_stages.keys()
        if shares_store and self.imitation.features != self.dagger.features:
            raise InputError("Imitation from the store shares DAgger's episodes. Give both the same features.")

    @property
    def active_stages(self) -> dict[str, StageConfig]:
        return {name: getattr(self, name) for name in self.stages if getattr(self, name).steps}
