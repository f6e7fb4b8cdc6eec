"""A job that already exists, from its launch script or its log, as a `Job` and a `Layout`."""
