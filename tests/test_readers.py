"""Every reader gives the clean result for a file as people save it, and for any other a message."""

import gzip
import hashlib
import json
import os
import random
import re
import unicodedata
from contextlib import suppress

import h5py
import numpy as np
import pytest
from tests.readers import READERS, read

from gela_core.reading import JSON_LIMIT_BYTES, LINE_LIMIT
from gela_envs import InputError
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.language.vocabulary import aerial_words
from gela_sim_bridge.city_server.service import CityService

JSON = [kind for kind, reader in READERS.items() if ".json" in reader.name]
FOUND_BY_NAME = ["r2r", "cvdn", "reverie", "boxes", "rxr", "pre-training", "captions", "episodes", "flight labels"]
DAMAGES = int(os.environ.get("GELA_FUZZ", 60))  # of each kind, to each reader's sample
ODD_VALUES = [None, True, -1, 0, 2**31, 2**70, 1e308, -0.5, "", "NaN", "é\0", "A", [], [[]], [0], ["A"] * 3, {}]


def rewritten(kind, change, **layout):
    """The sample with each of its JSON documents changed."""
    sample = READERS[kind].sample
    documents = sample.splitlines() if READERS[kind].name.endswith("l") else [sample]
    return "".join(json.dumps(change(json.loads(each)), **layout) + "\n" for each in documents).encode()


def in_records(change):
    """Applies a change to every object that has named fields, as opposed to those keyed by ids or by options."""

    def apply(value):
        if isinstance(value, list):
            return list(map(apply, value))
        if not isinstance(value, dict):
            return value
        inner = {key: apply(each) for key, each in value.items()}
        is_keyed = value.keys() & {"A", "C", "line", "line_C", "0", "1", "7", "Drone_1", "front_0", "tokenizer"}
        return change(inner) if value and not is_keyed else inner

    return apply


def other_ids(record):
    ids = record.keys() & {"path_id", "inst_idx", "game_idx", "episode_id", "scene_id", "scene", "step", "version"}
    ids |= record.keys() & {"objId", "predObjId", "instruction_id"}
    return record | {key: int(record[key]) if isinstance(record[key], str) else str(record[key]) for key in ids}


@pytest.mark.parametrize("kind", READERS)
def test_a_file_as_people_save_it_reads_the_same(toy, kind):
    text = READERS[kind].sample
    forms = {
        "byte-order mark": text.encode("utf-8-sig"),
        "CRLF": text.replace("\n", "\r\n").encode(),
        "no last line end": text.rstrip("\n").encode(),
        "blank lines at the end": (text + "\n \n").encode(),
    }
    if kind != "vocabulary":  # where a line's number is its token's id
        forms["blank lines"] = text.replace("\n", "\n\n").encode()
    if READERS[kind].name.endswith(".tsv"):
        forms["quoted cells"] = re.sub(r"[^\t\n]+", r'"\g<0>"', text).encode()
    if kind in JSON:
        forms["escaped, and in another order"] = rewritten(kind, lambda value: value, sort_keys=True)
        forms["extra keys"] = rewritten(kind, in_records(lambda record: record | {"note": ["é", {"a": None}]}))
        forms["numbers for strings, and strings for numbers"] = rewritten(kind, in_records(other_ids))
    clean = read(toy, kind, text.encode())
    assert {name: read(toy, kind, content) for name, content in forms.items()} == dict.fromkeys(forms, clean)


@pytest.mark.parametrize("ending", ["{upper}", "{lower}.gz", "{upper}.GZ"])
@pytest.mark.parametrize("kind", FOUND_BY_NAME)
def test_a_file_is_found_with_its_ending_in_capitals_or_packed(toy, kind, ending):
    reader = READERS[kind]
    clean, path = read(toy, kind, content := reader.sample.encode()), toy.root / reader.name
    path.unlink()
    path = path.with_name(path.stem + ending.format(upper=path.suffix.upper(), lower=path.suffix))
    path.write_bytes(gzip.compress(content) if "." in ending else content)
    path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")  # as macOS leaves in an archive
    assert repr(reader.read(toy, path)) == clean


@pytest.mark.parametrize("kind", READERS)
def test_utf16_is_named(toy, kind):
    with pytest.raises(InputError, match=r"UTF-8|tab-separated|key file"):
        read(toy, kind, READERS[kind].sample.encode("utf-16"))


@pytest.mark.matrix
@pytest.mark.parametrize("kind", READERS)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(toy, kind):
    rng, sample, refused = random.Random(kind), READERS[kind].sample.encode(), 0

    def with_other_bytes():
        at, other = rng.randrange(len(sample)), rng.randrange(len(sample))
        spliced = rng.choice([b"", rng.randbytes(1), b"-", b"9e99", b"\t", b'"', sample[other : other + 30]])
        return sample[:at] + spliced + sample[at + rng.choice([0, 1, 9, len(sample)]) :]

    def with_an_odd_value(value):
        if not value or not isinstance(value, list | dict) or rng.random() < 0.1:
            return rng.choice(ODD_VALUES)
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = with_an_odd_value(value[place])
        if rng.random() < 0.1:
            del value[place]
        return value

    contents = [with_other_bytes() for _ in range(DAMAGES)]
    contents += [rewritten(kind, with_an_odd_value) for _ in range(DAMAGES) if kind in JSON]
    for content in contents:
        try:
            read(toy, kind, content)
        except InputError:
            refused += 1
    assert refused


def test_an_empty_file_of_labels_and_a_misspelt_mode_are_refused(toy):
    with pytest.raises(InputError, match="has no labels"):
        read(toy, "labels", b"")
    with pytest.raises(InputError, match=r"SimMode.*Multirotor"):
        CityService(101, '{"SimMode": "multirotor"}')


def test_damaged_hdf5_is_read_or_refused_but_never_crashes(toy):
    rng, whole = random.Random(0), toy.features.read_bytes()
    for number in range(DAMAGES):
        at = rng.randrange(len(whole))
        (path := toy.root / f"{number}.hdf5").write_bytes(whole[:at] + bytes(len(whole) - at))  # a download cut off
        with suppress(InputError):
            assert len(FeatureTable(path)) == len(toy.values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"instr_id": "1_0",\n "score": NaN}]', "on line 2, near .*NaN"),
        ('[{"instr_id": "1_0"},]', "trailing comma"),
        ('{"instr_id": "1_0"}\n{"instr_id": "2_0"}', "Expected `array`"),
        ('[{"a": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=["NaN", "comma", "lines", "nesting"],
)
def test_what_is_not_json_is_shown(toy, content, message):
    with pytest.raises(InputError, match=message):
        read(toy, "walks", content.encode())


@pytest.mark.parametrize("kind", sorted(READERS.keys() - {"keys"}))
def test_a_file_over_the_limit_is_refused_before_it_is_loaded(toy, kind, monkeypatch):
    # Some readers take a file's digest first, to look it up in the cache. That would be seconds for each 4 GB.
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: hashlib.new(name, file.read(10**6)))
    read(toy, kind, READERS[kind].sample.encode())
    os.truncate(path := toy.root / READERS[kind].name, JSON_LIMIT_BYTES + 1)  # which takes no room on disk
    with pytest.raises(InputError, match=f"{re.escape(path.name)}.* over the limit"):
        READERS[kind].read(toy, path)
    path.unlink()


def test_what_would_take_too_much_memory_is_refused(toy):
    with pytest.raises(InputError, match=f"line 1: over the limit of {LINE_LIMIT:,}"):
        read(toy, "labels", b" " * (LINE_LIMIT + 1))
    with pytest.raises(InputError, match="over the limit of 3,000 viewpoints"):
        read(toy, "graph", rewritten("graph", lambda records: records * 1501))
    with h5py.File(toy.features, "w") as file:
        file.create_dataset("line_A", (36, 10**9), np.float32, chunks=True)
    with pytest.raises(InputError, match="over the limit of 65,536 values"):
        FeatureTable(toy.features)


def test_an_accent_is_one_letter_however_it_was_typed():
    assert aerial_words(unicodedata.normalize("NFD", "Past the cafés")) == ["past", "the", "cafés"]
