"""What comes first in a run: its input is read from text, and checked against its type."""
