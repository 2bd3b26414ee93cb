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
from gela_training.config.train import SET_BY_TRAINER, TrainConfig
from gela_training.data.splits import Splits


def open_splits(config: TrainConfig, initial: InitialWeights | None, device: str = "cpu") -> dict[str, Splits]:
    """Returns each stage's splits, and under "" the run's own. `initial` is where its first weights come from."""
    if config.extra_split and all(stage.uses_store for stage in config.active_stages.values()):
        raise InputError("The store holds only the main split, so no stage would draw from extra_split. Leave it out.")
    run_options = _options(config, initial, device)
    run_names = [config.split, config.extra_split] if config.extra_split else [config.split]
    splits = {"": Splits.open(run_options, run_names, config.episodes, config.validation)}
    for name, stage in config.active_stages.items():
        options = stage.world_options(run_options)
        names = list(stage.split_names)
        if names and not sample_apart(names[0])[1]:  # the run's sample holds for the stage's main split too
            names[0] += sample_apart(config.split)[1]
        if names or options != run_options:
            splits[name] = Splits.open(options, names or run_names, config.episodes, config.validation)
        else:
            splits[name] = splits[""]
    return splits


def _options(config: TrainConfig, initial: InitialWeights | None, device: str) -> WorldOptions:
    task = find_task(config.task)
    for name in config.options.keys() & SET_BY_TRAINER:
        raise InputError(f"The trainer sets the option `{name}` itself. Leave it out.")
    if config.eyes != TrainConfig.eyes and not task.has("rgb_size"):
        logging.getLogger(__name__).warning("The task %s has no use for the config's `eyes`.", task.name)
    options = config.world_options.changed(observation="indices", phrase_labels=config.phrase_labels)
    if task.has("tokenizer"):
        model = initial.shaped(config.model) if initial else config.model
        options = replace(options, tokenizer=_vocabulary(options, initial, model.text_encoder))
    if policy_class(config.policy).keeps_map:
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
