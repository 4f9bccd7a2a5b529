"""The assembly's steps: checking them, guiding them, and keeping their record."""
