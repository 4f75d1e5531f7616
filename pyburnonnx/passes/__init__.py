"""Rewrites of a traced program."""
