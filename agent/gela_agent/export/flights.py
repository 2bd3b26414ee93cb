"""Each aerial policy for one flight, with nothing but tensors. The layers are the policy's own.

What the policy keeps in numpy is written again here, and a test holds the two forms to the same logits.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.network import States
from gela_agent.backbone.pointer import PointerState
from gela_agent.backbone.tokens import Tokens
from gela_agent.export.single import Single, single
from gela_agent.policies.drone.looking import Search
from gela_agent.policies.drone.memory import CORNER_TURNS, HEADINGS, LEG_MOVES, Log
from gela_agent.policies.drone.policy import CLIMBS, LEGS, AerialGela
from gela_agent.policies.recurrent import CrossModalAttention, Seq2Seq, StepInputs
from gela_envs.aerial.actions import ACTIONS, DOWN, FORWARD, TURN_LEFT, TURN_RIGHT, UP

Memory = dict[str, Tensor]
BY_WORD = ("text", "ids", "clauses", "belief")  # the parts of a memory that have a row for each word

_ONE = np.ones(1, np.int64)


class RecurrentFlight(nn.Module):
    def __init__(self, policy: Seq2Seq | CrossModalAttention) -> None:
        super().__init__()
        self.policy = policy

    def begin(self, ids: Tensor) -> Memory:
        text = self.policy.reader(self.policy.words(ids)[None])[0][0]
        return {"text": text, "state": torch.zeros(self.policy.GRUS, 1, self.policy.config.hidden)}

    def step(self, memory: Memory, action: Tensor, colour: Tensor, depth: Tensor, _: Tensor) -> tuple[Tensor, Memory]:
        text, previous = memory["text"], action + (action > 0)
        inputs = StepInputs(text[None], Single(text).present, colour[None], depth[None], previous[None])
        features, state = self.policy.think(inputs, memory["state"])
        return self.policy.action_head(features[0]), {"state": state}


class GelaFlight(nn.Module):
    def __init__(self, policy: AerialGela) -> None:
        super().__init__()
        self.policy, self.config, text = policy, policy.config, policy.network.text
        ids = np.arange(policy.interface.vocabulary_size)
        self._joins = torch.tensor(np.isin(ids, text.joining_ids))
        if self.config.text_encoder:
            self.pretrained = text.meanings.encoder
            self._models_ids = torch.tensor(self.pretrained.vocabulary.as_the_models(ids))

    def begin(self, ids: Tensor) -> Memory:
        network, packing, joins = self.policy.network, Single(ids), self._joins[ids]
        clauses = (~joins[1:] & joins[:-1]).long().cumsum(dim=0)
        positions = functional.pad(clauses, (1, 0)) if self.config.clause_ends else packing.places
        read = network.text.encode(self._embedded(ids), ids, positions, packing, network.token_types.weight[0])
        text, log = (
            network.for_layers(read),
            Log.empty(self.policy.flight.history_tokens, self.policy.retina.glance_width),
        )
        memory = {"text": text.values, "counters": torch.tensor(log.counters), "bank": torch.tensor(log.bank)}
        if network.pointer:
            recurrent = {name: torch.zeros(2, 1, self.config.hidden) for name in ("pointing", "searching")}
            return memory | recurrent | {"belief": network.pointer.first_belief(text)[0]}
        return memory | ({"ids": ids.clone(), "clauses": positions} if self.policy.reader else {})

    def step(
        self, memory: Memory, action: Tensor, colour: Tensor, depth: Tensor, glance: Tensor
    ) -> tuple[Tensor, Memory]:
        """`action` is (1,), the patches (1, 16, width) and `glance` (1, width). It returns what has changed."""
        policy, text, patches = self.policy, single(memory["text"]), torch.cat([colour, depth], dim=2)
        counters, (climbs, turns, moves, legs) = _counted(memory["counters"], action)
        changed = {"counters": counters, "bank": self._remembered(memory["bank"], action, glance)}
        climb_row, leg_row = climbs.clamp(CLIMBS[0], CLIMBS[-1]) - CLIMBS[0], legs.clamp(0, LEGS[-1])
        rows = torch.stack([action, climb_row, turns, leg_row * (not self.config.pointer)], dim=1)
        known = policy.flight.reckoned(rows, torch.stack([climbs / 8, moves.float().log1p()], dim=1))
        if pointer := policy.network.pointer:
            before = Search(PointerState(memory["belief"], memory["pointing"]), memory["searching"])
            looking = policy.looker(pointer, text, patches, known, _ONE, [before])
            known, ((place, searching),) = known + looking.cue, looking.searches
            changed |= {"belief": looking.belief[0], "pointing": place.recurrent, "searching": searching}
        elif policy.reader:
            text, cue = self._leg(memory, patches, legs)
            known = known + cue
        tokens = policy.flight(patches, memory["bank"][None], known, self.config.patch_tokens or not pointer)
        return policy.network(text, States(tokens, _ONE * ACTIONS, _ONE))[0][None], changed

    def _embedded(self, ids: Tensor) -> Tensor:
        text = self.policy.network.text
        if not self.config.text_encoder:
            return text.words(ids)
        read = self.pretrained.model(input_ids=self._models_ids[ids][None]).last_hidden_state[0]
        return text.meanings.projected(read if text.meanings.tuned else read.half().float())  # as it is cached

    def _remembered(self, bank: Tensor, action: Tensor, glance: Tensor) -> Tensor:
        step, recent = torch.cat([functional.one_hot(action, ACTIONS), glance], dim=1), self.config.recent_steps
        pools, spans = bank[recent:], torch.tensor(self.config.pooled_steps)[:, None]
        return torch.cat([step, bank[: recent - 1], pools + (step - pools) / spans])

    def _leg(self, memory: Memory, patches: Tensor, legs: Tensor) -> tuple[Tokens, Tensor]:
        """The text is rolled to begin at the leg's clause, and all after the next clause is hidden."""
        reader, places = self.policy.reader, Single(memory["ids"]).places
        assert reader is not None
        ahead = memory["clauses"] - legs.minimum(memory["clauses"][-1])
        rows = (places + (ahead < 0).sum()) % (places[-1] + 1)
        looks = (ahead == 0).float()[None] @ reader.looks[memory["ids"]]
        marked = reader.marked(memory["text"], (ahead > 0).long())
        return single(marked[rows], ((ahead == 0) | (ahead == 1))[rows]), reader.match(patches, looks)[0]


def _counted(counters: Tensor, action: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """As `memory.advance`: the counters after an action, and that state's odometry."""
    climbs, turns, moves, legs = counters.split(1)
    climbs, forward = climbs + (action == UP).long() - (action == DOWN).long(), action == FORWARD
    turns = (turns + (action == TURN_RIGHT).long() - (action == TURN_LEFT).long() + HEADINGS) % HEADINGS
    cornering = (turns.minimum(HEADINGS - turns) >= CORNER_TURNS) & (moves >= LEG_MOVES)
    turned = forward & cornering
    turns, moves = turns * ~forward, moves * ~turned + forward
    return torch.cat([climbs, turns, moves, legs + turned]), (climbs, turns, moves, legs + cornering)
