"""Pretrained text encoders: of an instruction's words, and of short phrases."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from cachetools import FIFOCache
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from gela_agent.devices import on_device
from gela_agent.encoders.loading import pretrained, pretrained_network
from gela_core import InputError
from gela_core.cache import digest
from gela_envs.language.hub import model_digest
from gela_envs.language.vocabulary import Vocabulary

_KEPT_BYTES = 3 << 30  # of frozen outputs, in each process; AerialVLN's training split takes 1.3 GB of MiniLM's
_BATCH = 16
_PHRASE_BATCH = 256


class PretrainedWords(nn.Module):
    """A Hugging Face model's text encoder, or its first `layers`."""

    def __init__(self, name: str, layers: int | None) -> None:
        super().__init__()
        config = pretrained("AutoConfig", name)
        own = config.get_text_config(encoder=True) if hasattr(config, "text_config") else config
        if layers:
            own.num_hidden_layers = min(layers, own.num_hidden_layers)
        model = pretrained_network("AutoModel", name, unused=["pooler"], config=config, dtype=torch.float32)
        self.model = model.get_encoder() if config.is_encoder_decoder else getattr(model, "text_model", model)
        if self.model.main_input_name != "input_ids":
            raise InputError(f"{name} reads no text. Give a text encoder, such as google-bert/bert-base-uncased.")
        self.vocabulary, self.width = Vocabulary.load(name), own.hidden_size
        self.longest = getattr(own, "max_position_embeddings", np.inf) - 2 * bool(self.vocabulary.model)

    def forward(self, instructions: Sequence[np.ndarray]) -> Tensor:
        """Returns (tokens, width), with the instructions end to end."""
        device = next(self.parameters()).device
        ids = rnn.pad_sequence([torch.from_numpy(self.vocabulary.as_the_models(each)) for each in instructions], True)
        present = np.arange(ids.shape[1]) < np.array([len(each) for each in instructions])[:, None]
        outputs = self.model(input_ids=ids.to(device), attention_mask=on_device(present, device)).last_hidden_state
        return outputs.flatten(0, 1).index_select(0, on_device(np.flatnonzero(present), device))


class FrozenWords:
    """A frozen text encoder that encodes each instruction once. No checkpoint holds it, and a process has one copy."""

    def __init__(self, name: str, layers: int | None) -> None:
        self.encoder = PretrainedWords(name, layers).eval().requires_grad_(False)
        self._kept: FIFOCache[bytes, Tensor] = FIFOCache(_KEPT_BYTES, getsizeof=lambda outputs: outputs.nbytes)
        self._lock = threading.Lock()

    def __call__(self, instructions: Sequence[np.ndarray], device: torch.device) -> Tensor:
        texts = [ids.astype(np.int64).tobytes() for ids in instructions]
        with self._lock:
            found = {text: self._kept[text] for text in texts if text in self._kept}
        missing = sorted(dict.fromkeys(text for text in texts if text not in found), key=len)
        for first in range(0, len(missing), _BATCH):
            found |= self._encode(missing[first : first + _BATCH], device)
        return torch.cat([found[text] for text in texts]).to(device).float()

    def _encode(self, texts: list[bytes], device: torch.device) -> dict[bytes, Tensor]:
        ids = [np.frombuffer(text, np.int64) for text in texts]
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            outputs = self.encoder.to(device)(ids).to("cpu", torch.float16).split(list(map(len, ids)))
        encoded = dict(zip(texts, outputs, strict=True))
        with self._lock:
            self._kept.update(encoded)
        return encoded


def text_model_digest(name: str) -> str:
    """Returns a digest of a text encoder's weights and of how it cuts a text."""
    return digest((model_digest(name), Vocabulary.load(name).content))


@lru_cache(maxsize=4)
def frozen_words(name: str, layers: int | None, content: str) -> FrozenWords:
    """Loads an encoder once. `content` is its digest, so that a folder which has changed is loaded again."""
    return FrozenWords(name, layers)


class PhraseEncoder:
    """The mean of a sentence encoder's outputs, at unit length."""

    def __init__(self, model: str) -> None:
        self._tokenizer = pretrained("AutoTokenizer", model)
        self._model = pretrained_network("AutoModel", model, unused=["pooler"]).eval()

    @torch.inference_mode()
    def __call__(self, phrases: Sequence[str]) -> np.ndarray:
        sums = []
        for first in range(0, len(phrases), _PHRASE_BATCH):
            some = list(phrases[first : first + _PHRASE_BATCH])
            batch = self._tokenizer(some, padding=True, truncation=True, return_tensors="pt")
            sums.append((self._model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(dim=1))
        return functional.normalize(torch.cat(sums), dim=1).numpy()
