"""Layers with the parameters of those in GPU libraries, so that Megatron's own specs build."""

import importlib
import sys
from types import SimpleNamespace
from typing import Any
from unittest import mock

from tools.megatron_check.stand_ins import find, series, stop

_SPEC_MODULES = ("_specs", ".multi_token_prediction", ".backends")
_SHARED_OPTIONS = {"config", "init_method", "bias", "skip_bias_add", "is_expert", "tp_group"}


def replace_gpu_layers() -> None:
    """Put them in every module that names one. This patches globals, so it needs a fork."""
    from megatron.core.extensions import transformer_engine as engine
    from megatron.core.ssm import mamba_mixer
    from megatron.core.transformer.moe import moe_layer, token_dispatcher

    v4 = _module("core.transformer.experimental_attention_variant.deepseek_v4_hybrid_attention")
    specs = _module("core.models.hybrid.hybrid_layer_specs", "core.models.mamba.mamba_layer_specs")
    provider = _module("core.extensions.transformer_engine_spec_provider").TESpecProvider
    if series() < 17:  # Where the engine has no grouped layer, these would ask for another library.
        experts = provider.grouped_mlp_modules
        provider.grouped_mlp_modules = lambda self, *_: experts(self, False, False)
    names = _engine_layers() | _scan_kernels()
    for name, module in list(sys.modules.items()):
        if name.startswith("megatron."):
            vars(module).update({each: names[each] for each in names.keys() & vars(module).keys()})
        if name.startswith("megatron.") and name.endswith(_SPEC_MODULES) and series() < 21:
            vars(module).update(HAVE_TE=True, TESpecProvider=provider, TENorm=names["TENorm"])
    engine.HAVE_TE = moe_layer.HAVE_TE = True
    moe_layer.TELinear = names["TELinear"]
    if v4:  # It names its device by an index, which the meta device lacks.
        v4.torch = SimpleNamespace(**vars(v4.torch) | {"device": lambda *_: "meta"})
    for module in (mamba_mixer, _module("core.ssm.mamba_block", "core.ssm.mamba_layer")):
        module.get_cuda_rng_tracker = mock.MagicMock()
    for name in list(vars(token_dispatcher)):
        if name.startswith("_") and name.endswith("Manager"):  # DeepEP, HybridEP and the like.
            setattr(token_dispatcher, name, mock.MagicMock())
    # These specs took their classes when they were imported.
    importlib.reload(specs)
    if series() > 18:
        _module("training.models.hybrid").default_hybrid_stack_spec = specs.hybrid_stack_spec
        specs.hybrid_stack_spec.submodules.final_norm = names["TENorm"]


def _module(*names: str) -> Any:
    """The first of these that the release has."""
    found = (f"megatron.{name}" for name in names if find(f"megatron.{name}"))
    return next(map(importlib.import_module, found), None)


def _engine_layers() -> dict[str, Any]:
    import torch
    from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear

    def shared(options: dict[str, Any]) -> dict[str, Any]:
        return {name: options[name] for name in _SHARED_OPTIONS & options.keys()}

    class Norm:
        def __new__(cls, config: Any, hidden_size: int, *_: Any, **__: Any) -> Any:
            kind = torch.nn.RMSNorm if config.normalization == "RMSNorm" else torch.nn.LayerNorm
            return kind(hidden_size, dtype=config.params_dtype)

    class Whole(torch.nn.Linear):  # type: ignore[misc]
        def __init__(self, input_size: int, output_size: int, *, config: Any, **options: Any):
            super().__init__(input_size, output_size, options["bias"], dtype=config.params_dtype)

    class Column(ColumnParallelLinear):  # type: ignore[misc]
        def __init__(self, input_size: int, output_size: int, **options: Any):
            super().__init__(input_size, output_size, **shared(options))

    class NormedColumn(Column):
        def __init__(self, input_size: int, output_size: int, **options: Any):
            super().__init__(input_size, output_size, **options)
            self.norm = Norm(options["config"], input_size)

    class Row(RowParallelLinear):  # type: ignore[misc]
        def __init__(self, input_size: int, output_size: int, **options: Any):
            super().__init__(input_size, output_size, input_is_parallel=True, **shared(options))

    return {
        "TENorm": Norm,
        "LayerNormImpl": Norm,
        "TELinear": Whole,
        "TEColumnParallelLinear": Column,
        "TELayerNormColumnParallelLinear": NormedColumn,
        "TERowParallelLinear": Row,
        "TEDotProductAttention": torch.nn.Identity,
        # Without it, Megatron builds the same experts one by one.
        "TEColumnParallelGroupedLinear": None,
        # Without the engine, the classes that this tests for are not classes.
        "is_inference_column_parallel_linear": lambda _: False,
    }


def _scan_kernels() -> dict[str, Any]:
    """From mamba_ssm and flash-linear-attention. Only the gated norm has a parameter."""
    import torch

    def gated_norm(width: int, *, dtype: Any, **_: Any) -> Any:
        return torch.nn.RMSNorm(width, dtype=dtype)

    present = dict.fromkeys(("HAVE_MAMBA_SSM", "HAVE_FLA", "HAVE_FLA_KDA"), True)
    kernels = dict.fromkeys(("chunk_gated_delta_rule", "chunk_kda"), stop)
    return present | kernels | {"ExtendedRMSNorm": gated_norm}
