"""The structs follow from the weights and their names, and the code is fitted to them afterwards.

`weights`, `zero_points`, `units`, `paths`, `periods`, `structs` and `projections` decide every key, so what they give
must not change once released. The other files only decide which method a line of code is in, and are free to improve.
"""
