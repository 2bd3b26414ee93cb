"""Pretrained text encoders: tiny ones of several families made here, and one real one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from tests.hub import require_model
from tests.tiny import POINTING, flight_config, run_config
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from gela_agent import load_policy
from gela_agent.encoders.word_vectors import word_vectors
from gela_agent.encoders.words import FrozenWords, PretrainedWords
from gela_agent.policies.hamt.episodes import _mirrored_ids
from gela_envs import InputError
from gela_envs.language.hub import PHRASE_MODEL
from gela_envs.language.vocabulary import Vocabulary
from gela_training import PretrainConfig, evaluate, train

TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "go", "turn", "left", "right", "the", "red", "tower", "."]
SIZES = {"vocab_size": len(TOKENS), "pad_token_id": 1}
LAYERS = SIZES | {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 8}
FAMILIES = {
    "roberta": lambda: transformers.RobertaModel(transformers.RobertaConfig(**LAYERS)),
    "mpnet": lambda: transformers.MPNetModel(transformers.MPNetConfig(**LAYERS)),
    "t5": lambda: transformers.T5Model(transformers.T5Config(**SIZES, d_model=8, d_ff=8, d_kv=4, num_layers=2)),
}


def saved(folder, family="roberta"):
    """As in RoBERTa, padding is not token 0."""
    tokenizer = Tokenizer(models.WordLevel({token: id for id, token in enumerate(TOKENS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    if family == "t5":
        tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    if family == "mpnet":
        folder.joinpath("vocab.txt").write_text("\n".join(TOKENS))
    (model := FAMILIES[family]().eval()).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder), model.get_encoder() if family == "t5" else model, tokenizer


@pytest.mark.matrix
@pytest.mark.parametrize("family", FAMILIES)
def test_the_outputs_are_the_models_own_and_are_computed_once(tmp_path, family):
    name, model, tokenizer = saved(tmp_path, family)
    texts, frozen, calls = ["turn left .", "go right the red tower"], FrozenWords(name, None), []
    frozen.encoder.register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0])))
    ids = list(map(np.array, frozen.encoder.vocabulary.encode(texts)))
    own = [model(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0] for text in texts]
    for order in ([0, 1, 0], [1, 0]):
        outputs = frozen([ids[each] for each in order], torch.device("cpu"))
        torch.testing.assert_close(outputs, torch.cat([own[each] for each in order]), atol=3e-3, rtol=0)
    assert calls == [2]
    assert sum(map(torch.numel, PretrainedWords(name, 1).parameters())) < sum(map(torch.numel, model.parameters()))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_phrases_tokens_are_found_whatever_marks_a_texts_ends(tmp_path, family):
    vocabulary, text = Vocabulary.load(saved(tmp_path, family)[0]), "go up the red tower"
    (ids,) = map(np.array, vocabulary.encode([text]))
    assert vocabulary.words(ids[vocabulary.places(text, 6, len(text))]) == ["the", "red", "tower"]
    assert (len(vocabulary.spans(text)), vocabulary.unknown_words(text)) == (len(ids), ["up"])


def test_unknown_words_are_named_in_any_script():
    vocabulary = Vocabulary.from_aerial_corpus(["fly to the tower"])
    assert vocabulary.unknown_words("Fly to cafe\u0301, to the purple red_tower") == ["café", "purple", "red_tower"]


def test_mirroring_swaps_tokens_that_begin_with_their_space():
    vocabulary = Vocabulary(("<pad>", "left", "right", "Ġleft", "Ġright", "ĠLeft"))
    swapped = _mirrored_ids(SimpleNamespace(vocabulary=vocabulary, vocabulary_size=6))
    assert swapped.tolist() == [0, 2, 1, 4, 3, 5]


@pytest.mark.slow
@pytest.mark.parametrize("world", [run_config, flight_config])
def test_an_encoder_is_frozen_or_tuned_at_its_own_rate_in_both_worlds(tmp_path, world):
    name, model, _ = saved(tmp_path / "encoder")
    config = replace(world(imitation=1), model=replace(POINTING, text_positions=300, text_encoder=name), max_steps=8)
    frozen = load_policy(train(replace(config, split=config.validation.split), tmp_path / "frozen"))
    assert (frozen.interface.vocabulary.tokens[4], frozen.network.text.meanings.tuned) == ("go", None)
    rate = replace(config.model, text_encoder=None, text_encoder_rate=0.1)  # the first weights name the encoder
    second = replace(config, split=config.validation.split, model=rate, init=str(tmp_path / "frozen"))
    tuned = load_policy(train(second, tmp_path / "tuned")).network.text
    moved = tuned.meanings.tuned.model.embeddings.LayerNorm.bias - model.embeddings.LayerNorm.bias
    assert moved.abs().max().item() == pytest.approx(0.1 * config.imitation.learning_rate, rel=0.01)
    assert len(evaluate(tmp_path / "tuned", config.task, f"{config.validation.split}@2", max_steps=2).trajectories) == 2


def test_mistakes_are_named(tmp_path):
    model = replace(POINTING, text_encoder=saved(tmp_path / "encoder")[0])
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nleft\nright\n")
    for changes, cause in (
        ({"tokenizer": str(tmp_path / "vocab.txt")}, "reads only its own tokens"),
        ({"pretrain": PretrainConfig(steps=1, mrc=0)}, "--pretrain.mlm 0"),
        ({"max_tokens": 600}, "reads at most 510"),
    ):
        with pytest.raises(InputError, match=cause):
            train(run_config(imitation=1, split="val_seen", model=model, **changes), tmp_path / "run")


@pytest.mark.slow
def test_a_word_that_no_training_text_has_lies_near_its_like():
    require_model(PHRASE_MODEL)
    words = FrozenWords(PHRASE_MODEL, 2)
    ids = words.encoder.vocabulary.encode(f"the {colour} tower" for colour in ("azure", "blue", "red", "left"))
    azure, *known = (words([np.array(each)], torch.device("cpu"))[2] for each in ids)
    assert np.argmax([torch.cosine_similarity(azure, each, dim=0) for each in known]) == 0


@pytest.mark.slow
def test_a_words_vector_is_near_its_synonyms_alone():
    require_model(PHRASE_MODEL)
    vectors = word_vectors(PHRASE_MODEL, ("sofa", "couch", "stairs", "staircase", "toilet"))
    cosines = vectors @ vectors.T
    assert min(cosines[0, 1], cosines[2, 3]) > 0.5 > 0.3 > np.abs(cosines[:2, 2:]).max()
