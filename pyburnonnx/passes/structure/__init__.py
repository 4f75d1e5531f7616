"""Passes that decide the modules and the keys of the weights. What they do for a released layout never changes."""
