"""Stand-ins for the libraries that Bridge imports, and never calls before it builds a model."""

import abc
import gc
import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any
from unittest import mock

from tools.megatron_check.stand_ins import import_megatron

ABSENT = (
    "datasets",
    "diffusers",
    "fla",
    "megatron.bridge.diffusion.data",
    "megatron.energon",
    "modelopt",
    "torch.utils.tensorboard",
    "torchvision",
    "transformer_engine",
    "webdataset",
)


class _Anything(abc.ABCMeta):
    """A class, so that Bridge can derive from it, whose attributes are such classes too."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or "stands_in" not in vars(cls):
            raise AttributeError(name)
        return _anything(name)

    def __getitem__(cls, _: Any) -> Any:
        return cls


def _anything(name: str) -> Any:
    return _Anything(name, (), {"__init__": lambda *_, **__: None, "stands_in": True})


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return mock.MagicMock() if name.islower() else _anything(name)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> Any:
        if any(f"{name}.".startswith(f"{absent}.") for absent in ABSENT):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: Any) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def import_bridge() -> None:
    """Core and transformers come first, so that they see which libraries are really here."""
    import_megatron()
    importlib.import_module("transformers.modeling_utils")
    layers = vars(importlib.import_module("megatron.core.extensions.transformer_engine"))
    for name, layer in layers.items():
        if name.startswith("TE") and not isinstance(layer, type):
            layers[name] = type(name, (), {})
    sys.meta_path.insert(0, _Finder())
    for name in ("recipes", "training.pretrain", "training.finetune", "training.gpt_step"):
        importlib.import_module(f"megatron.bridge.{name}")
    # Without Transformer Engine, Bridge would turn TP overlap off.
    vars(sys.modules["megatron.bridge.training.comm_overlap"])["HAVE_TE"] = True
    gc.freeze()  # Or each fork's collector would touch, and so copy, every page.
