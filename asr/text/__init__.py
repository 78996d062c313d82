"""Text as the labels of a model."""
