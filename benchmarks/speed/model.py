"""The paper-size model, against its plain form. Both sides follow the routes of one result file."""

from itertools import groupby
from typing import Any

import numpy as np
import torch
from benchmarks.speed.harness import Settings, Side, interleaved, print_ratio, print_row
from benchmarks.speed.plain import Plain, Step
from benchmarks.speed.plain_map import PlainMap
from benchmarks.speed.r2r import r2r_options

from gela_agent import GelaPolicy, Interface, losses
from gela_agent.backbone.layers import compile_feed_forward
from gela_agent.devices import choose_device
from gela_agent.policies.map.policy import MapPolicy
from gela_core.reading import read_json
from gela_envs import Behaviour, rollout
from gela_envs.contracts.rollout import replay
from gela_envs.contracts.world import STOP
from gela_envs.indoor.maps.world import with_map_moves
from gela_envs.indoor.world.world import IndoorWorld
from gela_training import ActorCritic, Batch, Imitate, preset
from gela_training.data.collector import AGENTS_ALONE
from gela_training.engine.learner import Learner

PAPER = preset("r2r-paper")
BATCH = PAPER.rl.batch_size
Routes = dict[int, list[int]]  # each episode's actions


def evaluation(settings: Settings) -> None:
    targets = {"float32": 2.5, "bfloat16": 4} if settings.device == "cpu" else {"bfloat16": 8}
    _evaluation(settings, *_prepare(settings), Plain, "Paper-size evaluation", targets)


def map_evaluation(settings: Settings) -> None:
    _, world, routes = _prepare(settings)
    duet = preset("r2r-duet")
    world = with_map_moves(world.options.changed(max_tokens=duet.max_tokens)).open(duet.interactive.batch_size)
    policy = MapPolicy(Interface.of(world), duet.model).to(choose_device(settings.device))
    policy.attach(world)
    _evaluation(settings, policy, world, routes, PlainMap, "Paper-size map policy, evaluating", {"float32": 2})


def _evaluation(
    settings: Settings, policy: Any, world: Any, routes: Routes, form: type[Plain], work: str, targets: dict[str, float]
) -> None:
    """The sample is of whole paths. The original shuffles their instructions, and `gela eval` keeps their order."""
    path_of = {episode: world.episode_ids[episode].rpartition("_")[0] for episode in routes}
    scale = BATCH * (1 if policy.device.type == "cpu" else 12)  # a GPU must be kept busy
    paths = list(dict.fromkeys(path_of.values()))[: 2 * scale]
    sample = np.random.default_rng(0).permutation([episode for episode in routes if path_of[episode] in paths])
    routes = {episode: routes[episode] for episode in sample[: 6 * scale].tolist()}

    slots = world.options.open(AGENTS_ALONE)  # as `gela eval` has

    @torch.no_grad()
    def plain() -> float:
        _as_by_default()
        for first in range(0, len(routes), world.agents):
            form(policy.eval()).follow(world, dict(list(routes.items())[first : first + world.agents]))
        return len(routes)

    def ours(precision: str) -> Side:
        def work() -> float:
            policy.precision = precision
            return len(list(replay(slots, dict(sorted(routes.items())), policy)))

        return Side(work)

    sides = {"plain": Side(plain)} | {precision: ours(precision) for precision in _precisions(policy.device)}
    timings = interleaved(sides, settings.rounds or 2, warm_up=policy.device.type == "cuda")
    for precision in _precisions(policy.device):
        print_ratio(f"{work}, {precision}", timings[precision], timings["plain"], "episodes", targets.get(precision))
    if "bfloat16" in targets.keys() - timings.keys():
        print_row("Paper-size evaluation and update, bfloat16", "unmeasured", details="This processor only emulates it")


def rounding(settings: Settings) -> None:
    """This needs no bfloat16 in the processor."""
    policy, world, routes = _prepare(settings)
    routes, choices = dict(list(routes.items())[:BATCH]), {"float32": [], "bfloat16": []}
    for policy.precision, chosen in choices.items():
        list(replay(world, routes, policy, lambda step, chosen=chosen: chosen.extend(step.logits.argmax(axis=1))))
    changed = np.not_equal(choices["float32"], choices["bfloat16"])
    print_row(
        "Actions that bfloat16 changes", f"{changed.mean():.1%}", details=f"Of {len(changed)}, with random weights"
    )


def update(settings: Settings) -> None:
    """One iteration of the paper's fine-tuning: imitation on one batch, A2C on another, and a step of AdamW."""
    policy, world, routes = _prepare(settings)
    sampled, taught = dict(list(routes.items())[:BATCH]), list(routes)[BATCH : 2 * BATCH]
    demonstrated = {
        world.find(each.episode_id): each.actions.tolist() for each in rollout(world, None, taught, Behaviour())
    }
    learner, stage = Learner(policy, PAPER.rl, PAPER.micro_batch_tokens), PAPER.rl
    optimiser = torch.optim.AdamW(
        [weight for weight in policy.parameters() if weight.requires_grad], stage.learning_rate
    )

    def plain() -> float:
        _as_by_default()
        model = Plain(policy.train())
        optimiser.zero_grad()
        # The original holds both graphs at once, which takes no longer, but twice the memory.
        (stage.imitation_weight * plain_imitation(model, model.follow(world, demonstrated))).backward()
        plain_actor_critic(model, model.follow(world, sampled)).backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), stage.clip_norm)
        optimiser.step()
        return _finished(policy.device)

    def ours(precision: str) -> Side:
        def work() -> float:
            policy.precision = precision
            batches = [
                Batch(list(rollout(world, None, taught, Behaviour())), [Imitate(stage.imitation_weight)]),
                Batch(list(replay(world, sampled, policy)), [ActorCritic(stage.discount, stage.entropy_weight)]),
            ]
            learner.backpropagate(batches, seed=0)
            learner.apply(0)
            return _finished(policy.device)

        return Side(work)

    on_gpu = policy.device.type == "cuda"
    sides = {"plain": Side(plain)} | {precision: ours(precision) for precision in _precisions(policy.device)}
    timings = interleaved(sides, settings.rounds or (20 if on_gpu else 2), warm_up=on_gpu)
    for precision in _precisions(policy.device):
        target = ({"bfloat16": 5} if on_gpu else {"float32": 2, "bfloat16": 2.4}).get(precision)
        print_ratio(f"Paper-size update, {precision}", timings[precision], timings["plain"], "iterations", target)
    if on_gpu:  # last, since it changes the layers that the plain form uses too
        compile_feed_forward(policy)
        timings |= interleaved({"bfloat16, compiled": ours("bfloat16")}, settings.rounds or 20)
    for name, timing in timings.items():
        details = f"{stage.steps / timing.rate / 3600:,.1f} hours for the paper's {stage.steps:,}"
        print_row(f"An iteration on {policy.device}: {name}", f"{1 / timing.rate:.3g} s", details=details)
    if on_gpu:
        print_row("Peak memory on the GPU", f"{torch.cuda.max_memory_allocated(policy.device) / 1e9:.1f} GB")


def _prepare(settings: Settings) -> tuple[GelaPolicy, IndoorWorld, Routes]:
    """The routes come in a fixed random order, as the original's shuffled batches do."""
    world = r2r_options(settings, split="val_seen", observation="indices", truncation="hamt").open(BATCH)
    torch.manual_seed(0)
    policy = GelaPolicy(Interface.of(world), PAPER.model).to(choose_device(settings.device))
    policy.attach(world)
    if settings.routes is None:
        taught = rollout(world, None, np.random.default_rng(0).permutation(len(world.episode_ids)), Behaviour())
        return policy, world, {world.find(each.episode_id): each.actions.tolist() for each in taught}
    records, routes, slot = read_json(settings.routes, list[dict[str, Any]], "a result file"), {}, np.zeros(1, np.int64)
    for index in np.random.default_rng(0).permutation(len(records)):
        episode, actions = world.find(records[index]["instr_id"]), []
        world.start(slot, slot + episode, slot.astype(np.uint64))
        for viewpoint, _ in list(groupby(row[0] for row in records[index]["trajectory"]))[1:]:
            actions.append(world.describe(slot)["candidates"][0].index(viewpoint) + 1)
            world.step(slot, slot + actions[-1])
        routes[episode] = [*actions, STOP][: world.options.max_steps]
    return policy, world, routes


def _precisions(device: torch.device) -> list[str]:
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return ["float32", "bfloat16"] if native else ["float32"]


def _as_by_default() -> None:
    """The original leaves TF32 off. Our side turns it on again."""
    torch.backends.cuda.matmul.allow_tf32 = False


def _finished(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return 1


def plain_imitation(model: Plain, steps: list[Step]) -> torch.Tensor:
    terms = (losses.imitation_loss(each.logits, *map(model.tensor, (each.actions, each.running))) for each in steps)
    return sum(terms) / BATCH


def plain_actor_critic(model: Plain, steps: list[Step]) -> torch.Tensor:
    total, returns = 0.0, np.zeros(BATCH, np.float32)
    for step in reversed(steps):
        returns = (step.rewards + PAPER.rl.discount * returns).astype(np.float32)
        rows = model.tensor(np.flatnonzero(step.running))
        logits, values, earned = step.logits[rows], step.values[rows], model.tensor(returns)[rows]
        total += losses.policy_gradient_loss(logits, model.tensor(step.actions)[rows], earned - values)
        total += losses.value_loss(values, earned) - PAPER.rl.entropy_weight * losses.entropy(logits)
    return total / sum(step.running.sum() for step in steps)
