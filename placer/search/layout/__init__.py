"""Layout search: branch and bound over the degrees, recompute, the schedule and the split."""
