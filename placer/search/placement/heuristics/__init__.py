"""Placements that are built or improved directly, with no proof."""
