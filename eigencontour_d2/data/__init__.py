"""Data set registration, mappers and augmentations."""
