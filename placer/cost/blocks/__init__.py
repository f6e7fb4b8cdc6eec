"""What a model is made of. Each kind of mixer and of feed-forward part has one module here."""

from placer.cost.blocks.attention import Attention
from placer.cost.blocks.experts import Experts
from placer.cost.blocks.latent_attention import LatentAttention
from placer.cost.blocks.mlp import Mlp
from placer.cost.blocks.sublayer import Sublayer

MIXERS: list[type[Sublayer]] = [Attention, LatentAttention]
FEED_FORWARDS: list[type[Sublayer]] = [Mlp, Experts]
SUBLAYERS = [*MIXERS, *FEED_FORWARDS]
