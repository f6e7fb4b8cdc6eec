"""Merge captures of one cluster into a cluster.yaml, and say what they left open."""
