"""From a file to features, metrics, a report and a model file."""
