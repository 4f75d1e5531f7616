"""A generated crate among the user's own files: the workspace around it, and the edits within it."""
