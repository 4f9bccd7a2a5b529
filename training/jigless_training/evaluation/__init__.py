"""Measuring a model against labelled frames."""
