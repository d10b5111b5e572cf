"""The descriptor experiments of the paper, and the report on a data set's labels. No torch."""
