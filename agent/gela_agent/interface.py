"""What a policy was built to read and to answer. A checkpoint carries it, so evaluation needs no settings."""

from dataclasses import dataclass, field, replace
from typing import Any

from gela_agent.encoders.frame_encoder import Eyes, SeeingOptions
from gela_core import InputError
from gela_envs.aerial.options import AerialOptions
from gela_envs.indoor.world import IndoorWorld
from gela_envs.tasks import Options, TaskWorld
from gela_envs.text import Truncation, Vocabulary


@dataclass(frozen=True)
class ProxySizes:
    """The outputs of the pre-training heads that depend on the data."""

    phrase_places: int  # of EPP: the longest text
    image_classes: int  # of MRC; 0 leaves it out


@dataclass(frozen=True)
class Interface:
    task: str
    actions: int
    feature_width: int  # indoors; 0 for geometry only
    vocabulary_size: int
    vocabulary: Vocabulary | None = field(repr=False)  # None: the ids of `_enc` files, or BERT's
    max_tokens: int
    truncation: Truncation
    eyes: Eyes | None = None  # in the air
    proxy: ProxySizes | None = None  # None: it has no pre-training heads

    @classmethod
    def of(cls, world: TaskWorld) -> "Interface":
        """An aerial world must have been opened from `SeeingOptions`."""
        return cls(
            task=world.options.task,
            actions=int(world.action_space.n),
            feature_width=world.features.width if isinstance(world, IndoorWorld) and world.features else 0,
            vocabulary_size=world.vocabulary_size,
            vocabulary=world.vocabulary,
            max_tokens=world.options.token_limit,
            truncation=world.options.truncation,
            eyes=world.options.eyes if isinstance(world.options, SeeingOptions) else None,
        )

    def applied_to(self, options: Options, device: str = "cpu") -> Options:
        """The options under which a world speaks as this policy expects. `device` is for a frozen encoder."""
        self._require_task(options.task)
        words: dict[str, Any] = {"max_tokens": self.max_tokens, "truncation": self.truncation}
        words["tokenizer"] = self.vocabulary or options.tokenizer
        if isinstance(options, AerialOptions):
            return SeeingOptions.of(replace(options, **words), self.eyes or Eyes(), device)
        features = options.features if self.feature_width else "none"
        return replace(options, features=features, max_candidates=self.actions - 1, **words)

    def check(self, world: TaskWorld) -> None:
        """Refuse a world whose observations the policy cannot read."""
        self._require_task(world.options.task)
        if not isinstance(world, IndoorWorld):
            if self.eyes and isinstance(world.options, SeeingOptions) and not self.eyes.like(world.options.eyes):
                raise InputError(f"The policy was trained with {self.eyes}, not {world.options.eyes}. Give the same.")
            if world.vocabulary != self.vocabulary:
                raise InputError(
                    "The policy knows other words than this world's. Use the tokenizer it was trained with."
                )
            return
        width = world.features.width if world.features else 0
        if self.feature_width not in (0, width):
            given = (
                f"{world.features.paths[0]} has {width} values a view" if world.features else "No features were given"
            )
            raise InputError(
                f"{given}, but the policy reads {self.feature_width}. Use the kind of features it was trained on."
            )
        if world.largest_token >= self.vocabulary_size:
            raise InputError(
                f"{world.dataset.path} gives token id {world.largest_token}, but the policy knows only "
                f"{self.vocabulary_size} tokens. Use the tokenizer it was trained with."
            )

    def _require_task(self, task: str) -> None:
        if (task == "aerial") != (self.task == "aerial"):
            raise InputError(f"The policy was made for the task {self.task}, so it cannot do {task}. Choose another.")
