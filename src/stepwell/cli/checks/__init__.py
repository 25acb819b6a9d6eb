"""What `stepwell check` tries with a model."""
