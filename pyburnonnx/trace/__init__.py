"""Runs a model's operators on symbolic values, which records the program that computes them."""
