"""The vocabulary in which operators and passes are written.

Each function works out its result's type, and then its home: it folds constants with NumPy, keeps a few
scalars on the host, or else appends a node for the device.
"""
