"""The security boundary: HTTP in front of the one request path."""
