"""What a policy was built to read and to answer. A checkpoint carries it, so evaluation needs no settings."""

from dataclasses import dataclass, field, replace

from gela_envs.indoor.options import IndoorOptions
from gela_envs.indoor.world import IndoorWorld
from gela_envs.text import Truncation, Vocabulary
from gela_sim_bridge import InputError


@dataclass(frozen=True)
class Interface:
    task: str
    actions: int
    feature_width: int  # 0 for geometry only
    vocabulary_size: int
    vocabulary: Vocabulary | None = field(repr=False)  # None: the ids of `_enc` files, or BERT's
    max_tokens: int
    truncation: Truncation

    @classmethod
    def of(cls, world: IndoorWorld) -> "Interface":
        return cls(
            task=world.options.task,
            actions=int(world.action_space.n),
            feature_width=world.features.width if world.features else 0,
            vocabulary_size=world.vocabulary_size,
            vocabulary=world.vocabulary,
            max_tokens=world.options.token_limit,
            truncation=world.options.truncation,
        )

    def applied_to(self, options: IndoorOptions) -> IndoorOptions:
        """The options under which a world speaks as this policy expects."""
        return replace(
            options,
            features=options.features if self.feature_width else "none",
            tokenizer=self.vocabulary or options.tokenizer,
            max_tokens=self.max_tokens,
            truncation=self.truncation,
            max_candidates=self.actions - 1,
        )

    def check(self, world: IndoorWorld) -> None:
        """Refuse a world whose observations the policy cannot read."""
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
                f"{world.dataset.source.path} gives token id {world.largest_token}, but the policy knows only "
                f"{self.vocabulary_size} tokens. Use the tokenizer it was trained with."
            )
