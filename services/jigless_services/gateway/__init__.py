"""The one service that clients talk to."""
