"""Outlines, centres, rays and the shape code. No torch."""
