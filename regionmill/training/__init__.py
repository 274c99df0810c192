"""Fitting each method's model to labelled images."""
