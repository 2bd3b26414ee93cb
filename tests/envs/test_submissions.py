"""Result files for splits with no goals, and result files as people store them."""

import gzip
import json

import pytest

from gela_envs.task import built_in_tasks

WITH_HIDDEN_GOALS = [task for task in built_in_tasks() if task.name not in ("r4r", "map2seq")]


@pytest.mark.matrix
@pytest.mark.parametrize("task", WITH_HIDDEN_GOALS, ids=lambda task: task.name)
def test_a_submission_is_checked_for_missing_episodes_starts_and_edges(gela, tmp_path, task):
    split = next(name for name in task.splits(None) if name.startswith("test"))
    where, path = ["--task", task.name, "--split", split], tmp_path / "submit.json"
    blind = ["--simulator", "none"] if task.has("simulator") else ["--features", "none"]
    assert gela("eval", "random", *where, *blind, "--out", path)[0] == 0
    code, printed, _ = gela("score", path, *where)
    assert (code, "is a valid submission" in printed) == (0, True)
    scores = json.loads(gela("score", path, *where, "--json")[1])
    assert (scores["tl"] > 0, "sr" in scores) == (True, False)

    lines = task.name == "rxr"
    whole = [json.loads(line) for line in path.read_text().splitlines()] if lines else json.loads(path.read_text())
    records, key = list(whole.values()) if isinstance(whole, dict) else whole, "path" if lines else "trajectory"
    first, far = records[0], records[-1][key][-1]
    far = [1e3, *far[1:]] if isinstance(whole, dict) else far
    for faulty in ([], [first | {key: [far]}], [first | {key: [first[key][0], far]}]):
        changed = faulty + records[1:]
        path.write_text(
            json.dumps({each["episode_id"]: each for each in changed} if isinstance(whole, dict) else changed)
        )
        code, _, errors = gela("score", path, *where)
        assert (code, "episode" in errors, "no goals" in errors) == (2, True, False), errors


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["r2r", "rxr", "aerial"])
def test_a_packed_result_file_is_read_and_utf_16_is_named(gela, tmp_path, task):
    where, path = ["--task", task, "--split", "val_unseen@5", "--json"], tmp_path / "results.json"
    gela("eval", "teacher", *where, *(["--simulator", "none"] if task == "aerial" else []), "--out", path)
    expected, text = gela("score", path, *where), path.read_text()
    assert expected[0] == 0
    for name in ("results.json.gz", "RESULTS.JSON.GZ", "packed.json"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode("utf-8-sig")))
        assert gela("score", tmp_path / name, *where) == expected
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        path.write_text(text, encoding)
        code, _, errors = gela("score", path, *where)
        assert (code, "UTF-16" in errors) == (2, True), errors
