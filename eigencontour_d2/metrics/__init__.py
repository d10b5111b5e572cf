"""Boundary F and average precision. No torch."""
