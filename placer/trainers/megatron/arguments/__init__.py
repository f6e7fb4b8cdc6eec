"""What Megatron-LM's command line takes, and what its start-up refuses."""
