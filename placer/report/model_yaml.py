"""An imported model as a model.yaml."""

import textwrap

from placer.cost.blocks.stack import count_parameters
from placer.importers.files.yaml_writer import yaml_text
from placer.spec.job import Job
from placer.spec.model import ImportedModel, Model
from placer.spec.training import Training
from placer.trainers.megatron.flags.details import lacking_details

_SCHEMA_HINT = """\
# yaml-language-server: $schema=model.schema.json
# For completion in an editor, run beside this file: placer schema model > model.schema.json
"""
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
    text = _SCHEMA_HINT + "".join(lines) + yaml_text({"model": _written(model)})
    if training is None:
        return text + _NO_TRAINING
    return text + yaml_text({"training": training.model_dump(mode="json", exclude_unset=True)})


def _written(model: Model) -> dict[str, object]:
    """The keys to state: those off their default, and those whose default follows from others."""
    stated = model.model_dump(mode="json", exclude_defaults=True)
    return {
        key: stated.get(key, value)
        for key, value in model
        if key in stated or Model.model_fields[key].default_factory
    }
