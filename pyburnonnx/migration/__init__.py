"""Carries a stored weights file over to the keys that this version generates."""
