"""DatasetEvaluators over `eigencontour_d2.metrics`."""
