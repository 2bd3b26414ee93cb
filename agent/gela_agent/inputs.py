"""What a policy's answers depend on that its checkpoint does not hold. The checkpoint records their digests."""

from gela_agent.backbone.config import GelaConfig
from gela_agent.encoders.words import text_model_digest
from gela_agent.interface import Interface
from gela_core.identity.digests import Inputs

TEXT_MODELS = ("text_encoder", "word_vectors")  # the settings that name a pretrained model


def frame_inputs(interface: Interface) -> Inputs:
    """Returns those of a drone's frozen ResNets."""
    return interface.eyes.inputs if interface.eyes else {}


def text_inputs(config: object, tuned_too: bool = False) -> Inputs:
    """Returns those of the pretrained models that read a policy's words. A tuned one's weights are the policy's."""
    if not isinstance(config, GelaConfig):
        return {}
    encoder = config.text_encoder if tuned_too or not config.text_encoder_rate else None
    models = {"text encoder": encoder, "word vectors": config.word_vectors}
    return {role: (text_model_digest(model),) for role, model in models.items() if model}
