"""Bottom-up networks with outputs `res2` to `res5`, and the necks above them."""
