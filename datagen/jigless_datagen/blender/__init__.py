"""Cycles renders, from a Blender that runs in a process and an environment of its own."""
