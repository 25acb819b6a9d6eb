"""One folder for each feature, with its records, its state and its hooks. `kernel.assembly` lists them."""
