"""Recall and precision, of a store or of a results file."""
