"""Inference on the GPU."""
