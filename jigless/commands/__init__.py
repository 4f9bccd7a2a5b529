"""The commands that need only the library."""
