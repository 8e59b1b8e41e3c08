"""Questions about a base, written once for every engine."""
