"""Inference on the CPU."""
