"""Networks. Importing this package adds them to detectron2's registries."""
