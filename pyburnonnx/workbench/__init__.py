"""What users ask about a model: what is in it, whether it is right, how fast it is, and a crate of it."""
