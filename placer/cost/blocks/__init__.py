"""What a model is made of. Each kind of mixer and of feed-forward part has one module here."""

from placer.cost.blocks.attention import Attention
from placer.cost.blocks.compressed_attention import CompressedAttention
from placer.cost.blocks.delta_net import DeltaNet, KimiDeltaAttention
from placer.cost.blocks.experts import Experts
from placer.cost.blocks.hyper_connections import HyperConnections
from placer.cost.blocks.latent_attention import LatentAttention
from placer.cost.blocks.mamba import Mamba
from placer.cost.blocks.mlp import Mlp
from placer.cost.blocks.sparse_attention import SparseAttention
from placer.cost.blocks.sublayer import Sublayer

MIXERS: list[type[Sublayer]] = [
    Attention,
    LatentAttention,
    SparseAttention,
    CompressedAttention,
    Mamba,
    DeltaNet,
    KimiDeltaAttention,
]
FEED_FORWARDS: list[type[Sublayer]] = [Mlp, Experts]
CONNECTIONS: list[type[Sublayer]] = [HyperConnections]
"""What may stand in for a layer's plain residuals."""
SUBLAYERS = [*MIXERS, *FEED_FORWARDS, *CONNECTIONS]
