"""The network's settings. The defaults are the paper's R2R model, with nothing frozen."""

from dataclasses import dataclass
from typing import Literal

from gela_core.errors import InputError, require_at_least, require_between
from gela_core.settings import only_with


@dataclass(frozen=True)
class GelaConfig:
    """The network of GELA, or of the map policy."""

    hidden: int = 768  # the width of every layer
    heads: int = 12  # attention heads
    feed_forward: int = 3072  # the inner width of a feed-forward block
    text_layers: int = 9  # transformer layers over the instruction alone
    panorama_layers: int = only_with("features", 2)  # to summarise a panorama for the history; 0 takes its mean
    cross_layers: int = 4  # layers that join the instruction with what is seen; a drone's pointer can do with 0
    critic_hidden: int = 512  # 0 leaves the critic out of a map policy
    text_positions: int = 512  # the longest instruction, in tokens
    history_steps: int = only_with("features", 50)  # the longest episode indoors, in decisions
    recent_steps: int = only_with("simulator", 8)  # the history has a token for each of these
    pooled_steps: tuple[int, ...] = only_with("simulator", (16, 64, 256))  # and a running mean over each span

    # False is HAMT's `no_lang_ca`, used for CVDN. Text is then encoded once per episode, which is far cheaper.
    text_sees_vision: bool = True
    # What an action's token is multiplied by before it is scored. Ignored unless text sees vision.
    action_context: Literal["text", "history", "both", "none"] = "text"
    # Of the layer norms in the word embedding and the transformer blocks. HAMT's RxR model has XLM-R's 1e-5.
    block_norm_eps: float = 1e-12

    dropout: float = 0.1  # in the transformer layers
    attention_dropout: float = 0.1  # on attention weights
    feature_dropout: float = 0.4  # on raw view features
    critic_dropout: float = 0.5  # in the critic, which only RL uses
    freeze_text: bool = False
    freeze_history: bool = only_with("features", False)
    backtrack: bool = only_with("features", True)  # False never goes to a viewpoint again, though imitation learns to

    # The rest depart from HAMT, to let a small network learn from scratch on a CPU.
    pre_norm: bool = False  # normalise before each sub-layer instead of after it
    weight_std: float = 0.02  # the spread of fresh weights; BERT's is too small for a narrow network
    text_window: int = 0  # each word is first mixed with this many on either side, which shows "red sofa" at once
    # If any are given, a word's position is the number of its clause; a run of these tokens ends one.
    clause_ends: tuple[str, ...] = ()
    gated_reading: bool = False  # what a token reads across is multiplied by a function of itself, to compare them
    candidates_only: bool = only_with("features", False)  # leave out the views that lead nowhere
    # Tell actions their distance, whether they lead back, and the step; show STOP the whole panorama;
    # and remember the view walked into rather than the view faced before turning.
    extra_cues: bool = only_with("features", False)
    # The share of training episodes seen with left and right swapped, in words and angles.
    mirror_rate: float = only_with("features", 0.0)

    # A pretrained model that reads the words first, in place of a table of them: a Hugging Face name, or a folder.
    text_encoder: str | None = None
    text_encoder_layers: int | None = None  # use only its first so many; None is all
    text_encoder_rate: float = 0.0  # its learning rate, as a share of the rest's; 0 freezes it
    pointer: bool = False  # learn where it is in the instruction, as a belief that moves forward through the words
    pointer_weight: float = 1.0  # of the losses that teach it, and a drone what to look for, beside imitation's
    # In the air with a pointer: False lets patches reach the actions only through its matches, which is faster.
    patch_tokens: bool = only_with("simulator", True)
    # Without labels, a pointer is taught to be s ** pointer_pace through its text after a share s of the steps.
    pointer_pace: float = 1.0

    # The rest are the map policy's. Its two branches are weighed by a learned share, or equally; or one acts alone.
    # With "routes", a node also gets the local scores of the moves that lead to it from the start.
    fusion: Literal["dynamic", "avg", "global", "local", "routes"] = only_with("features", "dynamic")
    graph_attention: bool = only_with("features", True)  # on the map, attention depends on how far apart nodes are
    map_layers: int | None = only_with("features", None)  # cross-modal layers on the map; None is as many as the rest
    # Score ending at each visited node, as one more choice. DUET ends at the one where stopping was likeliest.
    learned_return: bool = only_with("features", False)

    # A sentence encoder, which adds its vector of each word to the table's. If the features are made of its vectors,
    # as those of `gela features captions --views` are, a map policy also matches words with views directly.
    word_vectors: str | None = None
    text_shares: int = 0  # if positive, a word is also told which of so many equal parts of its text it is in
    # In the air with a pointer: False teaches it only a pace, and never which phrase names what. It is for ablations.
    pointer_grounding: bool = only_with("simulator", True)
    # If positive, a map policy reads an alignment of words with views, of this rank, which the `align` stage teaches.
    alignment_rank: int = only_with("features", 0)

    def __post_init__(self) -> None:
        smallest_size = min(self.hidden, self.heads, self.feed_forward)
        smallest_count = min(self.text_layers, self.panorama_layers, self.text_window, self.critic_hidden)
        if smallest_size < 1 or smallest_count < 0 or self.hidden % self.heads:
            raise InputError("The model's sizes must be positive, and `hidden` a multiple of `heads`.")
        if self.recent_steps < 1 or min(self.pooled_steps, default=1) < 1:
            raise InputError("The model's recent_steps and pooled_steps must be at least 1.")
        acts_by_pointer = self.pointer and not (self.patch_tokens or self.text_sees_vision)
        require_at_least(0 if acts_by_pointer else 1, cross_layers=self.cross_layers)
        if self.clause_ends and self.pointer:
            raise InputError("A model has either clause_ends or a pointer. Pass --model.no-pointer, or no clause ends.")
        require_at_least(1, text_encoder_layers=self.text_encoder_layers, map_layers=self.map_layers)
        require_at_least(0, pointer_weight=self.pointer_weight, pointer_pace=self.pointer_pace)
        require_at_least(0, alignment_rank=self.alignment_rank, block_norm_eps=self.block_norm_eps)
        require_between(0, 1, text_encoder_rate=self.text_encoder_rate)
        rates = (self.dropout, self.attention_dropout, self.feature_dropout, self.critic_dropout, self.mirror_rate)
        if not all(0 <= rate < 1 for rate in rates):
            raise InputError("The model's dropout and mirror rates must be at least 0 and below 1.")

    @property
    def embeds_word_positions(self) -> bool:
        return not (self.clause_ends or self.pointer)
