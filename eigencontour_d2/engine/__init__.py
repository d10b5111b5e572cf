"""Training, prediction and export with torch."""
