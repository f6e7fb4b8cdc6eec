"""Routes that no placement can beat. docs/placement.md has the arguments."""
