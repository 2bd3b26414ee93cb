"""The teacher's episodes are collected once: within a run, and across runs."""

from dataclasses import replace

import numpy as np
from tests.tiny import run_config

from gela_envs.indoor.tasks.r2r import R2R
from gela_training import train
from gela_training.data import demonstrations
from gela_training.data.collector import Collector
from gela_training.data.splits import Pool
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run


class Counting(Collector):
    episodes = 0

    def collect(self, job, agent):
        self.episodes += len(job.episodes)
        return super().collect(job, agent)


def test_a_batch_is_whole_even_if_it_does_not_fit_in_memory(monkeypatch):
    pool = Pool.without_held_out(R2R.options(split="val_seen@40", observation="indices"), 0)
    numbers = np.array([30, 2, 17, 2, 9])
    expected = [pool.world.episode_ids[number] for number in numbers]
    for room_bytes, is_collected_again in ((2e9, False), (1, True)):
        monkeypatch.setattr(demonstrations, "_KEPT_BYTES", room_bytes)
        source, collector = demonstrations.Demonstrations([pool]), Counting(None)
        counts = []
        for _ in range(2):
            assert [walk[0].episode_id for walk in source.walks(numbers, collector)] == expected
            counts.append(collector.episodes)
        assert (counts[1] > counts[0]) == is_collected_again


def test_what_a_named_run_has_lost_is_collected(tmp_path, caplog):
    config = run_config(dagger=1)
    lender, borrower = Run(tmp_path / "lender"), Run(tmp_path / "borrower")
    train(config, lender.folder)
    expected = sorted(each.to_bytes() for each in TrajectoryStore(lender.store).round(0))
    data = lender.store / "000.msgpack"
    data.write_bytes(data.read_bytes()[:-1])
    train(replace(config, dagger=replace(config.dagger, teacher_run=str(lender.folder))), borrower.folder)
    assert sorted(each.to_bytes() for each in TrajectoryStore(borrower.store).round(0)) == expected
    assert f"Took {len(expected) - 1} of the teacher's episodes" in caplog.text
    assert f"{data} is missing, cut off or damaged" in caplog.text
