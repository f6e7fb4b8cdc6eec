"""Ask the real Megatron-Bridge what it makes of a plan's files, with no GPU.

Usage: python -m tools.bridge_check [--jobs N] < CASES

The first run installs megatron-bridge with pip under ${XDG_CACHE_HOME:-~/.cache}/bridge_check, on
top of the environment of tools/megatron_check. Nothing else uses the network.

Each line of CASES is a JSON object. It has `script`, a train_bridge.py to run with `args`; or
`recipe` and `overlay`, a megatron.yaml that Bridge's own loader lays over it. It also has
`world_size`, `gpu_arch`, `env`, and `cwd`, in which a folder such as Qwen/Qwen3-8B with a
config.json stands in for the Hub's.

Bridge runs until it has finalized and validated the config, and is about to start its processes.
Answers come one a line, in order:

    error    why it stopped, or null
    said     what the script printed
    fields   the finalized config, by `section.field`
    classes  the class of each section
    stages   stages[pp_rank][chunk] is a count of layers; null for a hybrid
    step     the module of the forward step
    env      the environment at that point

Not covered: building the model, the data and checkpoints, and all that needs Transformer Engine.
"""
