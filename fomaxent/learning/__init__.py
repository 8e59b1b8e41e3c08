"""Data: learning statistics, weights and structure from it, scoring its rows, and importing facts from it."""
