"""Prediction without torch: images in, result files out."""
