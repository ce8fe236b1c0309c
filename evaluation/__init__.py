"""Scoring a model on labelled data, and the report."""
