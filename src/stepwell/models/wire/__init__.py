"""What all models behind an HTTP server share."""
