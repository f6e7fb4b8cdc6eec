"""Placement: which node holds which ranks, and how far that can be from the best."""
