"""What a policy was built to read and to answer. A checkpoint carries it, so evaluation needs no settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from gymnasium import spaces

from gela_agent.encoders.frame_encoder import FRAME_MODELS, Eyes, with_frame_encoder
from gela_core import InputError
from gela_core.identity.digests import OTHER_WORDS
from gela_envs import World, find_task
from gela_envs.aerial.world.signs import SIGN_NAMES
from gela_envs.indoor.maps.world import MAP_MOVES, has_map, with_map_moves
from gela_envs.language.vocabulary import Truncation, Vocabulary


@dataclass(frozen=True)
class ProxySizes:
    """The outputs of the pre-training heads that depend on the data."""

    phrase_places: int  # of EPP: the longest text
    image_classes: int  # of MRC; 0 leaves it out


@dataclass(frozen=True)
class Interface:
    """The sizes and the vocabulary of the world that a policy was built for."""

    task: str  # the task's name
    actions: int  # how many there are, STOP included
    feature_width: int  # indoors; 0 for geometry only
    vocabulary_size: int  # how many token ids there are
    vocabulary: Vocabulary | None = field(repr=False)  # None: the ids of `_enc` files, or BERT's
    max_tokens: int  # the length that instructions are padded or cut to
    truncation: Truncation
    eyes: Eyes | None = None  # in the air
    proxy: ProxySizes | None = None  # None: it has no pre-training heads
    objects: int = 0  # how many of the actions name an object
    object_width: int = 0  # of an object's features; with 0, it has the view that the object lies in
    map_nodes: int = 0  # with the wrapper map-moves: how many of the actions go to a node
    map_steps: int = 0  # and the step limit, which that depends on
    features_are_words: bool = False  # they are sums of the policy's word vectors, so it matches words with views
    signs: bool = False  # in the air: it observes the signs of places

    @classmethod
    def of(cls, world: World) -> "Interface":
        """A world with frames must have been opened `with_frame_encoder`."""
        words = cast(spaces.Box, world.observation_space["instruction"])
        return cls(
            task=world.options.task.name,
            actions=int(world.action_space.n),
            feature_width=world.features.width if world.features else 0,
            vocabulary_size=int(words.high.max()) + 1,
            vocabulary=world.vocabulary,
            max_tokens=words.shape[0],
            truncation=getattr(world.options, "truncation", "keep_ends"),
            eyes=getattr(world, "eyes", None),
            objects=_length(world, "object_view"),
            object_width=world.object_features.width if world.object_features else 0,
            map_nodes=_length(world, "node_position"),
            map_steps=world.options.max_steps if has_map(world) else 0,
            signs=bool(_length(world, SIGN_NAMES)),
        )

    def applied_to(self, options: Any, device: str = "cpu") -> Any:
        """Returns `for_env`'s options, with the policy's frame encoder as the last wrapper. `device` is for that."""
        return with_frame_encoder(self.for_env(options), self.eyes or Eyes(), device)

    def for_env(self, options: Any) -> Any:
        """Returns the options under which a world speaks as this policy expects."""
        options.task.require_policy_of(self.task)
        usual = find_task(self.task).tokenizer
        tokenizer = getattr(options, "tokenizer", None) or (None if usual == options.task.tokenizer else usual)
        settings = {
            "tokenizer": self.vocabulary or tokenizer,
            "max_tokens": self.max_tokens,
            "truncation": self.truncation,
            "max_candidates": self.actions - self.objects - self.map_nodes - 1,
            "max_objects": min(getattr(options, "max_objects", 0), self.objects),
            "signs": self.signs and getattr(options, "signs", None) is not False,
        }
        blind = {} if self.feature_width else {"features": "none", "mix_features": None}
        frames = {"rgb_size": self.eyes.rgb_size, "depth_size": self.eyes.depth_size} if self.eyes else {}
        options = with_map_moves(options) if self.map_nodes else options
        return options.changed(**settings, **blind, **frames)

    def with_encoders_at(self, places: Mapping[str, str | None]) -> "Interface":
        """Returns it with a drone's `depth_weights` and `colour_model` at those `places`."""
        moved: dict[str, Any] = {name: places[name] for name in FRAME_MODELS if places.get(name)}
        return replace(self, eyes=replace(self.eyes, **moved)) if self.eyes and moved else self

    def check(self, world: World) -> None:
        """Refuse a world whose observations the policy cannot read."""
        world.options.task.require_policy_of(self.task)
        if self.eyes and (theirs := getattr(world, "eyes", None)) and not self.eyes.like(theirs):
            raise InputError(f"The policy was trained with {self.eyes}, not {theirs}. Give the same.")
        if self.feature_width not in (0, width := world.features.width if world.features else 0):
            given = f"{world.features.paths[0]} has {width} values a view" if width else "No features were given"
            raise InputError(
                f"{given}, but the policy reads {self.feature_width}. Use the kind of features it was trained on."
            )
        self._check_objects(world)
        if bool(self.map_nodes) != has_map(world):
            fault, advice = ("moves on a", "Add") if self.map_nodes else ("keeps no", "Leave out")
            raise InputError(f"The policy {fault} map. {advice} the wrapper {MAP_MOVES}.")
        self._check_words(world)

    def check_env(self, world: World) -> None:
        """As `check`, for a world that someone has opened by hand, and so not by `for_env`."""
        self.check(world)
        if self.vocabulary is None and world.vocabulary and len(world.vocabulary.tokens) != self.vocabulary_size:
            raise InputError(OTHER_WORDS)
        needed = self.for_env(world.options)
        for name in ("rgb_size", "depth_size", "max_tokens", "truncation"):
            if (given := getattr(world.options, name, None)) != (own := getattr(needed, name, None)):
                raise InputError(f"The policy was trained with {name}={own!r}, not {given!r}.")

    def _check_words(self, world: World) -> None:
        """A world with a `largest_token` may have a file's own ids, and so no vocabulary."""
        largest, ours, given = getattr(world, "largest_token", None), self.vocabulary, world.vocabulary
        reordered = ours and given and ours.tokens[: len(given.tokens)] != given.tokens[: len(ours.tokens)]
        if given != ours if largest is None else reordered:
            raise InputError(OTHER_WORDS)
        if largest is not None and largest >= self.vocabulary_size:
            raise InputError(
                f"{world.source} gives token id {largest}, but the policy knows only {self.vocabulary_size} tokens. "
                "Use the tokenizer it was trained with."
            )

    def _check_objects(self, world: World) -> None:
        if not _length(world, "object_view"):
            return
        if not self.objects:
            raise InputError("The policy cannot name objects. Open the world with max_objects=0.")
        width = world.object_features.width if world.object_features else 0
        if self.object_width not in (0, width):
            raise InputError(
                f"The policy reads {self.object_width} features of each object, but the world has {width or 'none'}. "
                "Give the --object-features that it was trained on."
            )


def _length(world: World, name: str) -> int:
    offered = world.observation_space.get(name)
    return offered.shape[0] if isinstance(offered, spaces.Box) else 0
