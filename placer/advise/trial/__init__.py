"""A short run of several plans on the cluster itself, and the choice among them."""
