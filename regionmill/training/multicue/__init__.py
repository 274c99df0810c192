"""Fit every trained part of `multicue` to labelled images."""
