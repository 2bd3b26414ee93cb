"""`gela serve POLICY`."""

import sys
import threading
from contextlib import suppress
from pathlib import Path

from gela_agent.devices import Precision
from gela_agent.serving.server import PolicyServer
from gela_core import InputError
from gela_sim_bridge.policy.keys import Keys
from gela_sim_bridge.policy.protocol import DEFAULT_ADDRESS, ServerLimits
from gela_training.evaluation.policy_source import PolicySource


def command(
    policy: str,
    /,
    bind: str = DEFAULT_ADDRESS,
    keys: Path | None = None,
    features: Path | None = None,
    follow: bool = False,
    device: str = "auto",
    max_episodes: int = ServerLimits().episodes,
    max_message_mb: int = ServerLimits().message_bytes >> 20,
    expiry_s: float = ServerLimits().expiry_s,
    depth_weights: str | None = None,
    colour_model: str | None = None,
    precision: Precision = "float32",
) -> None:
    """Serve a policy of either world over ZeroMQ, batching its clients' requests.

    Args:
        policy: A run or a checkpoint.
        bind: The address to listen on. Any but loopback needs --keys. Port 0 takes a free one.
        keys: The server.key that `gela keys` made. Then only clients with its client.key are heard.
        features: Indoors: clients then send rows of this file (observation="indices"), not the features themselves.
        follow: Give new episodes the new weights whenever the checkpoint changes, as it does during training.
        device: auto, cpu, cuda or cuda:N.
        max_episodes: The most live episodes, over all clients.
        max_message_mb: The largest size of a request's observations.
        expiry_s: An episode is dropped after so long with no request.
        depth_weights: Where a drone's DD-PPO file is now, if it has moved.
        colour_model: Where its colour ResNet is now.
        precision: bfloat16 speeds up a large model where the device has it, and changes a few actions.
    """
    if not (max_episodes >= 1 and 1 <= max_message_mb <= 2048 and expiry_s > 0):
        raise InputError("The limits must be positive, and a message at most 2048 MB.")
    limits = ServerLimits(max_message_mb << 20, max_episodes, expiry_s)
    own_keys = Keys.read(keys, "server") if keys else None
    moved_encoders = {"depth_weights": depth_weights, "colour_model": colour_model}
    source = PolicySource(policy, device, precision, features, moved_encoders)
    with PolicyServer(source.offer(), bind, own_keys, limits) as server:
        if follow:
            threading.Thread(target=source.follow, args=[server], daemon=True).start()
        with suppress(KeyboardInterrupt):  # which is how it is meant to end
            print(server.address, flush=True)
            print(f"Serving {policy} on {server.offer.policy.device}. Ctrl-C ends it.", file=sys.stderr)
            server.serve()
