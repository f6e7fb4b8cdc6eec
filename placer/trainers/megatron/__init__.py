"""Megatron: its conventions and rules, its flags and files, and its scripts and logs."""
