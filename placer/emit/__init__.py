"""What every trainer and scheduler writes with: NCCL's files, shell quoting and safe writing."""
