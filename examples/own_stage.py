"""A stage with a loss and a target of your own: `python own_stage.py RUN`. Or from this folder:

gela train houses-demo --wrappers own_stage:Distances --stages imitation own_stage:HardEpisodesConfig --out RUN
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from gela_envs import WorldWrapper
from gela_training import Batch, Objective, Stage, StageConfig, evaluate, preset, train


class Distances(WorldWrapper):
    """Adds a named target. Actors put it in their trajectories, and the agent never sees it."""

    def targets(self, slots):
        return super().targets(slots) | {"metres_left": self.score(slots)["ne"].astype(np.float32)}


@dataclass(frozen=True)
class NoEarlyStop(Objective):
    """weight · P(STOP) · metres left, summed over steps and averaged over episodes."""

    weight: float = 0.1

    def losses(self, replay):
        stopping = replay.logits.softmax(dim=1)[:, 0]
        return {"early_stop": self.weight * (stopping * replay.target("metres_left")).sum() / len(replay.batch)}


@dataclass(frozen=True)
class HardEpisodesConfig(StageConfig):
    """Imitation where the policy fails. Each setting is a flag, such as --hard-episodes.penalty."""

    steps: int = 40
    penalty: float = 0.1  # for stopping far from the goal

    def build(self, setup):
        return HardEpisodes(self, setup)


class HardEpisodes(Stage):
    """The teacher takes fewer of the steps as the policy gets better."""

    success = 0.0  # a running mean

    def batches(self, context):
        episodes = self.own_episodes(context, teacher_share=0.5 * (1 - self.success))
        self.success += 0.1 * (float(np.mean([each.metrics["sr"] for each in episodes])) - self.success)
        failed = [each for each in episodes if not each.metrics["sr"]]
        return [Batch(failed, [self.imitation(), NoEarlyStop(self.config.penalty)])]

    def state_dict(self):
        return {"success": self.success}

    def load_state_dict(self, state):
        self.success = state["success"]


def main(out: str, **changes: object) -> dict[str, float]:
    demo = preset("houses-demo")
    warm_up = replace(demo.imitation, steps=40)
    config = replace(demo, wrappers=(Distances,), stages=(warm_up, HardEpisodesConfig(), warm_up), envs=2, agents=32)
    return evaluate(train(replace(config, **changes), out), "r2r", "val_seen@200").metrics


if __name__ == "__main__":
    print(main(sys.argv[1]))
