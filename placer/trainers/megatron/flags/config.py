"""A plan as the config fields of Megatron-Bridge."""

from typing import Any

from placer.spec.cluster import Cluster
from placer.spec.job import Job
from placer.spec.layout import Layout
from placer.trainers.megatron.flags.extras import own_bucket_parameters, run_of
from placer.trainers.megatron.flags.table import FLAGS


def megatron_config(job: Job, layout: Layout, cluster: Cluster) -> dict[str, dict[str, Any]]:
    """The same settings in Megatron-Bridge's sections. What is off is stated, since these fields
    are laid over a recipe that may have it on."""
    run = run_of(job, layout, cluster)
    config: dict[str, dict[str, Any]] = {}
    for flag in FLAGS:
        if not flag.applies(run):
            continue
        value = flag.value(run) if flag.field_value is None else flag.field_value(run)
        for path in flag.fields.split():
            section, field = path.split(".")
            listed = (list(value) or None) if isinstance(value, tuple) else value
            config.setdefault(section, {})[field] = listed
    if job.training.optimizer_dtype == "bf16" and not job.training.quantized:
        # Bridge names tensorwise even without fp8, and Megatron then keeps whole master weights.
        recipe = "delayed" if job.training.param_remainders else "tensorwise"
        for section in ("model", "optimizer", "mixed_precision"):
            config[section]["fp8_recipe"] = recipe
    if layout.dp_overlap and (size := own_bucket_parameters(job.launch.megatron_args)):
        config["comm_overlap"]["bucket_size"] = size
    return config
