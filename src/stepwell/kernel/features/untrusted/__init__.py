"""How the mark of untrusted content spreads. `calls/consent.py` says what it means for a call."""
