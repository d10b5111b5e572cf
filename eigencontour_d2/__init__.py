"""Eigencontour instance segmentation and contour grouping for detectron2."""
