"""An agent with many tools shows the model a few, and a tool that searches for the rest."""
