"""Finds what `try_forward` needs to know: the state, and the limits of the inputs. It changes no node."""
