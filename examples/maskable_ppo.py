"""Stable-Baselines3's maskable PPO in R2R: `pip install sb3-contrib`, then `python maskable_ppo.py`.

Its stock network has no way to match words with views. So it learns the reward's habits, such as not turning back,
and not to follow directions. Give it a `features_extractor_class` of your own for that.
"""

import gymnasium as gym
from gymnasium.wrappers import FilterObservation, FlattenObservation
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

SEEN = ["action_mask", "candidate_heading", "candidate_distance", "candidate_visited"]


def make(split: str) -> gym.Env:
    env = gym.make("gela_envs:R2R-v0", split=split, features="none")
    return Monitor(FlattenObservation(FilterObservation(env, SEEN)))


def mean_return(model: MaskablePPO) -> float:
    env = make("val_unseen")
    env.reset(seed=0)
    return float(evaluate_policy(model, env, 300, deterministic=False)[0])


def main(steps: int = 5000) -> tuple[float, float]:
    model = MaskablePPO("MlpPolicy", make("train"), learning_rate=3e-3, n_steps=256, batch_size=256, gamma=0.5, seed=0)
    before = mean_return(model)
    return before, mean_return(model.learn(steps))


if __name__ == "__main__":
    print("Mean return in unseen houses: {:.2f} before training, and {:.2f} after.".format(*main()))
