"""Reads and writes message histories in the formats that providers' SDKs use."""

from stepwell.runtime.formats.reading import read_messages
from stepwell.runtime.formats.writing import to_anthropic, to_openai

__all__ = ["read_messages", "to_anthropic", "to_openai"]
