"""An imported model as a model.yaml."""

import textwrap

import yaml

from placer.cost.blocks.stack import count_parameters
from placer.report.schema_hint import schema_hint
from placer.spec.job import Job
from placer.spec.model import ImportedModel, Model
from placer.spec.training import Training
from placer.trainers.megatron.flags.details import lacking_details

_NO_TRAINING = """\
# A config.json does not say how the model is trained. Give `placer solve` --seq-len and
# --global-batch, or fill these in:
# training:
#   seq_len: 8192       # tokens
#   global_batch: 1024  # sequences in an optimizer step
"""


def model_yaml(imported: ImportedModel, training: Training | None) -> str:
    model, notes = imported.model, list(imported.notes)
    if lacking := "; ".join(lacking_details(model, Job.model_fields["megatron_release"].default)):
        notes.append(f"Megatron-LM's flags will not give this model's {lacking}.")
    comments = [f"{count_parameters(model):,} parameters.", *notes]
    lines = [f"# {line}\n" for comment in comments for line in textwrap.wrap(comment, 96)]
    text = schema_hint("model") + "".join(lines) + _yaml({"model": _written(model)})
    if training is None:
        return text + _NO_TRAINING
    return text + _yaml({"training": training.model_dump(mode="json", exclude_unset=True)})


def _written(model: Model) -> dict[str, object]:
    """Keys whose defaults follow from others are always stated."""
    stated = model.model_dump(mode="json", exclude_defaults=True)
    return {
        key: stated.get(key, value)
        for key, value in model
        if key in stated or Model.model_fields[key].default_factory
    }


def _yaml(keys: dict[str, object]) -> str:
    return yaml.safe_dump(keys, sort_keys=False)
