"""From a workspace's parts to a model that is ready to serve."""
