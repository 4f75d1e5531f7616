"""Passes that make a program shorter or faster. They may change from release to release, as long as no key moves."""
