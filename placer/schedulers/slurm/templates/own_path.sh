{## Sets `script` to the path that was submitted. The file `marker` lies beside it. ##}
    local script=${BASH_SOURCE[0]}
    if [[ ! -f $(dirname -- "$(readlink -f -- "$script")")/{{ marker }} ]]; then
        script=$(scontrol show job "$SLURM_JOB_ID" | sed -n '/^ *Command=/{s///p;q}') || :
        [[ $script == /* ]] || script=$SLURM_SUBMIT_DIR/$script
        # Some releases print the script's arguments after it.
        while [[ ! -f $script && $script == *' '* ]]; do script=${script% *}; done
    fi
