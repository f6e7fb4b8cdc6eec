"""Choose Megatron parallelism degrees and rank placement for a Slurm cluster.

The names in __init__.pyi are imported on first use, so a command pays only for what it calls.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
