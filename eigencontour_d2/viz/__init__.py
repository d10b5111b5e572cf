"""Overlays and figures. No torch."""
