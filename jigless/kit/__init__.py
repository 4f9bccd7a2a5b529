"""The demo kit: a bench-top satellite that can be printed, and its trained model."""
