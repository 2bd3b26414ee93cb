"""Asking a task for a split's grounding labels."""

from gela_agent import Interface
from gela_agent.encoders.words import PhraseEncoder
from gela_core import InputError
from gela_envs import World, WorldWrapper
from gela_envs.contracts.landmarks import LabelRequest, Landmarks, PhraseKind
from gela_envs.language.hub import PHRASE_MODEL
from gela_envs.wrappers.rewording import Reworded


def open_labels(world: World, interface: Interface, source: str | None, kind: PhraseKind = "all") -> Landmarks | None:
    """Reads labels from a folder of `{split}_gel.jsonl`, or makes them from a named `source`. None is the data's."""
    if _is_reworded(world):
        raise InputError("Grounding labels are for an instruction's own words. Leave out the wrapper that rewords it.")
    grid = interface.eyes.grid if interface.eyes else None
    whole = getattr(world, "whole", world)  # of a `Subset`
    labels = world.options.task.landmarks(whole, LabelRequest(source, kind, grid, lambda: PhraseEncoder(PHRASE_MODEL)))
    if labels and whole is not world:
        labels.counts = labels.counts[getattr(world, "numbers_in_whole", slice(None))]
    return labels


def _is_reworded(world: World) -> bool:
    return isinstance(world, WorldWrapper) and (isinstance(world, Reworded) or _is_reworded(world.world))
