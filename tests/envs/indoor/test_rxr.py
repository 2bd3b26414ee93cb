import gzip
import json

import gymnasium as gym
import numpy as np
import pytest
from tests.hub import require_model

from gela_core import reading
from gela_core.files import write_lines
from gela_envs import InputError, find_task
from gela_envs.language.hub import XLM_R
from gela_envs.language.vocabulary import Vocabulary
from gela_tools.report.entries import open_entries
from gela_training import evaluate

RXR = find_task("rxr")
TEXTS = {"en-US": "turn left", "en-IN": "take a left", "hi-IN": "बाएँ मुड़ें", "te-IN": "ఎడమవైపు తిరగండి"}


@pytest.fixture
def guide(toy):
    path = toy.root / "RxR/annotations/rxr_train_guide.jsonl.gz"
    walk = {"path_id": 5, "scan": "line", "path": list("ABE"), "heading": 0}
    said = ({"instruction_id": n, "language": name, "instruction": TEXTS[name]} for n, name in enumerate(TEXTS))
    write_lines(path, (walk | each for each in said))
    write_lines(path.with_name("rxr_train_follower.jsonl.gz"), [{"demonstration_id": 1}])
    return path


@pytest.mark.parametrize(
    ("languages", "ids"), [((), "0123"), ("en", "01"), (["en-us", "te"], "03"), (("hi-IN",), "2")], ids=str
)
def test_languages_are_chosen(toy, guide, languages, ids):
    env = gym.make("gela_envs:RxR-v0", languages=languages, **toy.options)
    assert (list(env.unwrapped.episode_ids), RXR.splits(toy.root)) == ([f"5_{n}" for n in ids], ["train"])
    with pytest.raises(InputError, match=r"no instruction in 'fr'. Its languages are: en, en-in"):
        RXR.read_split(toy.root, "train", languages=["en", "fr"])


def test_a_damaged_or_endless_gzip_is_named(toy, guide, monkeypatch):
    whole = guide.read_bytes()
    for content in (whole[:-20], whole[:30] + bytes(30) + whole[60:]):
        guide.write_bytes(content)
        with pytest.raises(InputError, match=r"not a whole gzip file|UTF-8|line 1"):
            RXR.read_split(toy.root, "train")
    guide.write_bytes(gzip.compress(b" \n" * 10**5))
    monkeypatch.setattr(reading, "JSON_LIMIT_BYTES", 10**4)
    with pytest.raises(InputError, match="over the limit"):
        RXR.read_split(toy.root, "train")


def test_results_are_the_leaderboards_lines_and_hamts_array_scores_alike(gela, toy, guide):
    evaluate("teacher", "rxr", "train", data=toy.root).write(path := toy.root / "paths.jsonl")
    assert json.loads(path.read_text().splitlines()[2]) == {"instruction_id": 2, "path": list("ABE")}
    hamts = toy.write("hamt.json", [{"instr_id": f"5_{n}", "trajectory": list("ABE")} for n in range(4)])
    where = ["--task", "rxr", "--split", "train", "--data", toy.root, "--json"]
    scores = [json.loads(gela("score", each, *where)[1]) for each in (path, hamts)]
    assert (scores[0], scores[0]["ndtw"], scores[0]["episodes"]) == (scores[1], 1, 4)
    as_an_array = toy.write("array.json", list(map(json.loads, path.read_text().splitlines())))
    assert json.loads(gela("score", as_an_array, *where)[1]) == scores[0]
    assert json.loads(gela("score", path, *where, "--languages", "hi")[1])["episodes"] == 1


@pytest.mark.matrix
@pytest.mark.parametrize(("task", "name"), [("rxr", "paths.jsonl.gz"), ("r4r", "paths.json")])
def test_a_report_finds_the_split_of_a_gzipped_file_and_of_ids_that_splits_share(tmp_path, task, name):
    evaluate("stop", task, "val_seen").write(tmp_path / name)
    assert open_entries([str(tmp_path / name)], task, None, "cpu")[0].world.options.split == "val_seen"


def test_a_splits_own_words_keep_their_vowel_signs():
    vocabulary = Vocabulary.from_corpus(["के कु"], min_count=1, marks=True)
    assert vocabulary.words(*vocabulary.encode(["कु के"])) == ["[CLS]", "कु", "के", "[SEP]"]
    world = RXR.options(split="val_unseen").listing()
    assert (world.tokens.values == world.vocabulary.ids["[UNK]"]).sum() == 0


@pytest.mark.slow
def test_xlm_r_is_the_default_and_gives_hamts_ids(toy, guide, real_data):
    require_model(XLM_R, "tokenizer.json")
    world = RXR.options(data=toy.root, features="none").listing()
    spelt = ["".join(world.vocabulary.tokens[each] for each in world.instruction(n)) for n in range(4)]
    assert spelt == [f"<s>▁{text.replace(' ', '▁')}</s>" for text in TEXTS.values()]
    real = RXR.options(data=real_data, split="val_train_seen", features="none").listing()
    for number, line in enumerate(real.dataset.path.read_text("utf-8").splitlines()):
        np.testing.assert_array_equal(real.tokens.row(number), [1, *json.loads(line)["instr_encoding"][1:]])
