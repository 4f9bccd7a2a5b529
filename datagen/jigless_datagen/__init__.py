"""Labelled datasets from a workspace's parts."""
