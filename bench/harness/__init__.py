"""Timing runtimes against each other."""
