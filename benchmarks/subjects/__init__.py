"""One module for each runtime that is measured. Each has a `Subject` that follows the same script."""
