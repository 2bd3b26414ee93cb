"""From a run's config to the episodes of each of its stages."""

import logging
from dataclasses import replace

from gela_agent.encoders.frame_encoder import with_frame_encoder
from gela_agent.initial_weights import InitialWeights
from gela_agent.registry import policy_class
from gela_core import InputError
from gela_envs import WorldOptions, find_task
from gela_envs.indoor.maps.world import with_map_moves
from gela_envs.language.vocabulary import Vocabulary
from gela_envs.options import TextOptions
from gela_envs.splits.subsets import sample_apart
from gela_training.config.train import TrainConfig
from gela_training.data.splits import Splits

# The task's options that the trainer sets for itself: from the frame encoder, and for each stage.
SET_BY_TRAINER = ("observation", "rgb_size", "depth_size", "collisions", "phrase_labels")


def open_splits(config: TrainConfig, initial: InitialWeights | None, device: str = "cpu") -> dict[str, Splits]:
    """Those of each stage, and under "" the run's own. `initial` is where the run's first weights come from."""
    if config.extra_split and all(stage.uses_store for stage in config.active_stages.values()):
        raise InputError("The store holds only the main split, so no stage would draw from extra_split. Leave it out.")
    options, names = _options(config, initial, device), [each for each in (config.split, config.extra_split) if each]
    splits = {"": Splits.open(options, names, config.episodes, config.validation)}
    for name, stage in config.active_stages.items():
        own, own_names = stage.world_options(options), stage.split_names
        # The run's sample holds for the stage's main split too.
        if own_names and not sample_apart(own_names[0])[1]:
            own_names = (own_names[0] + sample_apart(config.split)[1], *own_names[1:])
        as_the_runs = own == options and not own_names
        splits[name] = (
            splits[""] if as_the_runs else Splits.open(own, own_names or names, config.episodes, config.validation)
        )
    return splits


def _options(config: TrainConfig, initial: InitialWeights | None, device: str) -> WorldOptions:
    task = find_task(config.task)
    for name in config.options.keys() & set(SET_BY_TRAINER):
        raise InputError(f"The trainer sets the option `{name}` itself. Leave it out.")
    for name, needed in (("flight", "simulator"), ("eyes", "rgb_size")):
        if getattr(config, name) != getattr(TrainConfig, name) and not task.has(needed):
            logging.getLogger(__name__).warning("The task %s has no use for the config's `%s`.", task.name, name)
    options = task.options(**config.settings).changed(observation="indices", phrase_labels=config.pretrain.labels)
    if task.has("tokenizer"):
        encoder = (initial.shaped(config.model) if initial else config.model).text_encoder
        options = replace(options, tokenizer=_vocabulary(options, initial, encoder))
    if policy_class(str(config.policy)).keeps_map:
        options = with_map_moves(options)
    return with_frame_encoder(options, config.eyes, device)


def _vocabulary(options: TextOptions, initial: InitialWeights | None, encoder: str | None) -> Vocabulary | None:
    if initial and initial.vocabulary:
        return initial.vocabulary
    if encoder and options.tokenizer in (None, "train"):
        return Vocabulary.load(encoder)
    if options.tokenizer != "train":
        return options.named_vocabulary()
    if initial and initial.interface:  # its word table belongs to the ids of the files, not to a new vocabulary
        return None
    return options.task.corpus_vocabulary(options.for_task())
