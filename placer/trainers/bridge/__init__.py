"""Megatron-Bridge: Megatron's conventions, under a script that placer writes."""
