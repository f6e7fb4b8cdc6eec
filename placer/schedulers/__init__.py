"""What starts a plan's ranks on a cluster: one package for each scheduler."""
