"""The typed graph that operators build, passes rewrite and the emitter prints."""
