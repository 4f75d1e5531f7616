"""Writes `Inputs`, `Outputs`, `State` and `try_forward`, as a module that needs only `Model`."""
