#!/bin/bash
# Written by placer. trial.sbatch runs this in place of `placer place`, for Slurm's own node order.
exec scontrol show hostnames "$SLURM_JOB_NODELIST"
