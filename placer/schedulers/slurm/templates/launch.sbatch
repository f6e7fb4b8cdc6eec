#!/bin/bash
{% if script_is_written %}
# Written by placer. Usage: sbatch launch.sbatch [SECTION.FIELD=VALUE...]
# It runs {{ entry_script }}, which has the plan. The arguments or launch.bridge.overrides give the
# data, the checkpoints, the learning rate and the length. For a trial on made-up data:
#   sbatch launch.sbatch --mock=20
{% else %}
# Written by placer. Usage: sbatch launch.sbatch SCRIPT [ARGS...]
# The plan sets the model and its layout. SCRIPT, ARGS or launch.megatron_args must add the data,
# the tokenizer, the learning rate and the length. For a trial on made-up data:
#   sbatch launch.sbatch {{ entry_script }} --mock-data --tokenizer-type NullTokenizer \
#       --lr 1e-4 --train-iters 20 --eval-iters 0 --eval-interval 1000
{% endif %}
# To change this file for good, use the `launch` section of model.yaml.
{{ sbatch_lines }}
{% block options %}{% endblock %}
# shellcheck disable=SC2016 # single quotes keep text for the tasks
set -eo pipefail

{% include "job.sh" %}

{% if script_is_written %}
[[ ${1##*/} != {{ entry_script }} ]] || shift
[[ $1 != *.py || $1 == *=* ]] ||
    fail "this plan runs its own {{ entry_script }}, so leave out $1; or set launch.trainer to megatron"
prepare_job
set -- "$plan_dir"/{{ entry_script }} "$@"
MEGATRON_ARGS=()
{% else %}
# Megatron takes the last value of a flag, so ARGS win over the plan.
warn_of_overrides() {
    local word planned
    for word; do
        for planned in "${MEGATRON_ARGS[@]}"; do
            [[ $planned != --* || $planned != "${word%%=*}" ]] ||
                warn "$planned is given again after the plan's flags; the estimate may not hold"
        done
    done
}

(($#)) || fail "name the training script: sbatch launch.sbatch SCRIPT [ARGS...]"
{% for script in wrong_scripts %}
[[ ${1##*/} != {{ script }} ]] ||
    fail "{{ script }} would build another model from these flags; give {{ entry_script }}"
{% endfor %}
prepare_job
# shellcheck source=/dev/null
source "$plan_dir/megatron_args.sh"
warn_of_overrides "${@:2}"
{% if packing_flags %}
{% for flag in packing_flags %}
[[ " ${MEGATRON_ARGS[*]} $* " == *" {{ flag }} "* ]] ||
{% endfor %}
    warn "the estimate is for packed documents, but no flag packs them; give one of {{ packing_flags }}"
{% endif %}
{% endif %}
{% block before %}{% endblock %}

# Static ranks: a c10d rendezvous would sort the hosts by name, and undo their order.
PLACER_SCRIPT=$1 on_each_node bash -c 'exec torchrun --node-rank "$SLURM_PROCID" "$@"' torchrun \
    --nnodes "$nodes" --nproc-per-node "$gpus_per_node" \
    --master-addr "$(head -n 1 "$hosts")" --master-port {{ launch.master_port }} \
    "$1" "${MEGATRON_ARGS[@]}" "${@:2}"
{% block after %}{% endblock %}
