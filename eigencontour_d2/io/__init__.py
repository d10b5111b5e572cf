"""The checked data set, and the files that it and its images come from."""
