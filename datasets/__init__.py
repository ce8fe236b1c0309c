"""Labelled data: labels in every form, splits, and statistics."""
