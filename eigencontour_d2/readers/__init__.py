"""Files to checked records. No torch."""
