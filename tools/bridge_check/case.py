"""One case, up to the point where Bridge would start its processes. It needs a fork."""

import contextlib
import dataclasses
import importlib
import io
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from typing import Any
from unittest import mock

from tools.megatron_check.case import Json
from tools.megatron_check.fields import read_fields
from tools.megatron_check.groups import pipeline_ranks
from tools.megatron_check.launch import IGNORED_ENV_PREFIXES
from tools.megatron_check.stand_ins import pretend_gpu


def answer(case: Json) -> Json:
    for name in [name for name in os.environ if name.startswith(IGNORED_ENV_PREFIXES)]:
        del os.environ[name]
    os.environ.update(case["env"], RANK="0", WORLD_SIZE=str(case["world_size"]))
    os.chdir(case["cwd"])
    pretend_gpu(case["gpu_arch"])
    found: Json = {"error": None}
    said = io.StringIO()

    def record(state: Any, forward_step_func: Any, **_: Any) -> None:
        found.update(_described(state.cfg), step=forward_step_func.__module__, env=dict(os.environ))

    training = importlib.import_module("megatron.bridge.training.pretrain")
    try:
        with (
            mock.patch.object(training, "_pretrain", record),
            mock.patch("torch.cuda.is_available", return_value=True),
            mock.patch("time.sleep"),  # Between attempts to reach the Hub.
            contextlib.redirect_stderr(said),
        ):
            if "script" in case:
                sys.argv = [case["script"], *case["args"]]
                runpy.run_path(case["script"], run_name="__main__")
            else:
                training.pretrain(_overlaid(case), answer)
    except SystemExit as stop:
        found["error"] = str(stop)
    except Exception:
        found["error"] = traceback.format_exc()
    return found | {"said": said.getvalue()}


def _overlaid(case: Json) -> Any:
    from megatron.bridge import recipes
    from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides

    recipe = getattr(recipes, case["recipe"])()
    return process_config_with_overrides(recipe, case["overlay"], case["args"])


def _described(cfg: Any) -> Json:
    sections = {field.name: getattr(cfg, field.name) for field in dataclasses.fields(cfg)}
    paths = [
        f"{name}.{field}"
        for name, section in sections.items()
        for owner in (section, getattr(section, "transformer", None))
        for field in getattr(owner, "__dict__", ())
        if field != "transformer"
    ]
    return {
        "fields": read_fields(cfg, paths),
        "classes": {name: type(section).__name__ for name, section in sections.items()},
        "stages": _stages(cfg.model),
    }


def _stages(model: Any) -> list[list[int]] | None:
    from megatron.core import parallel_state
    from megatron.core.transformer.transformer_block import get_num_layers_to_build

    if hasattr(model, "hybrid_override_pattern"):
        return None
    config = getattr(model, "transformer", model)
    vpp = config.virtual_pipeline_model_parallel_size
    parallel_state.set_virtual_pipeline_model_parallel_world_size(vpp)
    chunks: Sequence[int | None] = range(vpp) if vpp else [None]
    return [
        [get_num_layers_to_build(config, chunk, rank) for chunk in chunks]
        for rank in pipeline_ranks(config)
    ]
