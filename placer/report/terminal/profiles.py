"""Hardware profiles and model presets, listed and shown."""

from collections.abc import Iterator, Sequence

from placer.cost.blocks.stack import count_parameters
from placer.importers.files.yaml_writer import yaml_text
from placer.report.terminal.blocks import Block, line, table
from placer.report.terminal.text import scaled
from placer.spec.model import Model
from placer.spec.profile import Profile

_WIDTH = 88


def catalogue(profiles: Sequence[Profile], presets: Sequence[Model]) -> Iterator[Block]:
    hardware = [
        [
            profile.name,
            f"{profile.gpu.memory_mib / 1024:.0f}",
            f"{profile.gpu.peak_tflops.bf16:,.0f}",
            profile.description,
        ]
        for profile in profiles
    ]
    yield table(["Profile", "GiB", "bf16 TFLOP/s", "node"], hardware, words={"Profile", "node"})
    yield line("")
    models = [
        [
            model.name,
            scaled(count_parameters(model)),
            str(model.layers),
            f"{model.hidden:,}",
            f"{model.moe.top_k} of {model.moe.experts}" if model.moe else "-",
        ]
        for model in presets
    ]
    yield table(["Preset", "parameters", "layers", "hidden", "experts"], models, words={"Preset"})
    yield line("")
    yield line("`placer profiles NAME` shows one, and where a profile's figures come from.")


def profile_yaml(profile: Profile) -> str:
    keys = profile.model_dump(mode="json", exclude={"tuning"}, exclude_none=True)
    return "# --json adds `tuning`, the cost model's fitted constants.\n" + yaml_text(keys, _WIDTH)


def preset_yaml(model: Model) -> str:
    keys = {"model": model.model_dump(mode="json", exclude_none=True)}
    return f"# {count_parameters(model):,} parameters\n" + yaml_text(keys, _WIDTH)
