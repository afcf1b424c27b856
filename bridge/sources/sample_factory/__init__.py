"""The sample_factory source."""
