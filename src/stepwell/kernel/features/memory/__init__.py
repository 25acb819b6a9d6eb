"""Long-term memory: what is recalled when a run starts, and what the model may write.

The scope comes from the host's configuration. Nothing that a model says can change it.
"""
