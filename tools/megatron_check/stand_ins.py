"""Stand-ins for the GPU and its libraries. They patch globals, so a case needs a fork."""

import collections
import contextlib
import functools
import gc
import importlib
import os
import runpy
import sys
import typing
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

ASSUMED_TE_VERSION = "2.19.0"


# Kernels that Megatron imports eagerly but never runs here. Skipping them saves Triton's 1 GB.
TRITON_MODULES = (
    "megatron.core.transformer.moe.ops.paged_stash",
    "megatron.core.ssm.ops.common.causal_conv1d_varlen",
    "megatron.core.ssm.ops.mamba2.batch_invariant_decode",
)
# The same in older releases, and the packages of their tokenizers and of reinforcement learning.
OLDER_MODULES = (
    "megatron.core.transformer.moe.paged_stash",
    "megatron.core.inference.contexts.attention_context.triton.tensor_ops",
    "six",
    "regex",
    "pydantic",
)


FUSED_PERMUTATIONS = (
    *("fused_permute", "fused_permute_with_probs", "fused_unpermute"),
    *("fused_sort_chunks_by_index", "fused_sort_chunks_by_index_with_probs"),
)

# Up to 0.18 the models are put together by scripts, which are in a checkout but in no wheel.
BUILDERS = (
    "megatron.training.models.gpt",
    "megatron.training.models.hybrid",
    "gpt_builders",
    "mamba_builders",
)

# Kernel switches that need GPU libraries and change no parameter shape. They are validated as
# given, then replaced in the copy of the config that the model is built from.
PLAIN_KERNELS = {
    "perform_initialization": False,
    "use_cpu_initialization": False,
    "gradient_accumulation_fusion": False,
    "cross_entropy_loss_fusion": False,
    "use_transformer_engine_op_fuser": False,
    "use_te_activation_func": False,
    "moe_grouped_gemm": False,
    "cuda_graph_impl": "none",
    "cpu_offloading": False,
    "fp8": None,
    "fp8_param": False,
    "fp4": None,
    "fp4_param": False,
}


class ReachedError(Exception):
    """Raised from a stand-in to stop Megatron once its preconditions have passed."""


def stop(*_args: Any, **_kwargs: Any) -> NoReturn:
    """Stand in for the first piece of real work."""
    raise ReachedError


def find(module: str) -> Path | None:
    """A module's file, without importing its packages."""
    root = next(p for p in sys.path if Path(p, "megatron/core/package_info.py").exists())
    file = Path(root, module.replace(".", "/") + ".py")
    return file if file.exists() else None


@functools.cache
def series() -> int:
    """18 for release 0.18.2."""
    return int(runpy.run_path(str(find("megatron.core.package_info")))["MINOR"])


def _absent_modules() -> tuple[str, ...]:
    if series() == 16:
        kernels = "megatron.core.transformer.custom_layers.batch_invariant_kernels"
        return (*OLDER_MODULES, kernels)
    return TRITON_MODULES if series() > 18 else OLDER_MODULES


def import_megatron() -> None:
    """Import everything the cases need, with Transformer Engine reported as present."""
    os.environ["NO_VCS_VERSION"] = "1"
    warnings.simplefilter("ignore")
    if not hasattr(typing, "override"):  # The one Python 3.12 feature the wheel relies on.
        vars(typing)["override"] = importlib.import_module("typing_extensions").override
    sys.modules.update({name: mock.MagicMock() for name in _absent_modules()})
    for name in (
        "megatron.training.arguments",
        "megatron.training.initialize",
        "megatron.training.training",
        *BUILDERS,
        "torch.testing._internal.distributed.fake_pg",
    ):
        if name not in BUILDERS or find(name):
            importlib.import_module(name)

    from megatron.core import utils
    from megatron.core.models.common.embeddings import rope_utils
    from megatron.core.transformer.moe import moe_utils
    from packaging.version import Version

    utils._te_version = Version(ASSUMED_TE_VERSION)
    utils._missing_cudnn_dsa_kernel_dependencies = list
    utils._missing_tilelang_dsa_kernel_dependencies = list
    for name in FUSED_PERMUTATIONS:  # Up to 0.16 they are not even named without the engine.
        vars(moe_utils).setdefault(name, None)
    for module in (rope_utils, moe_utils):
        for name, value in list(vars(module).items()):
            if name.startswith("fused_") and value is None:
                setattr(module, name, stop)

    # The parser reads its help from the configs' source, which is half of a case's time.
    if utilities := sys.modules.get("megatron.training.argument_utils"):
        factory = utilities.ArgumentGroupFactory
        factory._get_field_docstrings = lambda *_: collections.defaultdict(str)
    gc.freeze()  # Or each fork's collector would touch, and so copy, every page.


def pretend_gpu(arch: int) -> None:
    """Answer Megatron's questions about the device. Only ever called in a forked child."""
    import torch

    def fused_adam(
        master_weight_dtype: Any, exp_avg_dtype: Any, exp_avg_sq_dtype: Any, use_decoupled_grad: Any
    ) -> None:
        """Carry the keyword names that the precision-aware optimizer check looks for."""

    sys.modules["transformer_engine.pytorch.optimizers"] = mock.Mock(FusedAdam=fused_adam)
    vars(torch.cuda).update(
        get_device_properties=lambda *_: mock.Mock(major=arch, minor=0),
        get_device_capability=lambda *_: (arch, 0),
        device_count=lambda: 1,
        current_device=lambda: "meta",
        is_current_stream_capturing=lambda: False,
        synchronize=lambda *_: None,
        current_stream=mock.MagicMock(),
        stream=mock.MagicMock(),
        Stream=mock.MagicMock(),
        Event=mock.MagicMock(),
    )


@contextlib.contextmanager
def shapes_only() -> Iterator[None]:
    """Create tensors on the meta device, even those that ask for CUDA by name."""
    import torch

    class Redirect(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = dict(kwargs or {})
            if str(kwargs.get("device")).startswith("cuda"):
                kwargs["device"] = "meta"
            if kwargs.get("pin_memory"):
                kwargs["pin_memory"] = False
            if func is torch.Tensor.cuda:
                return args[0]
            return func(*args, **kwargs)

    with torch.device("meta"), Redirect():
        yield
