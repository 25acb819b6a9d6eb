"""The Responses wire format, used without state on the server."""
