"""From a file to a checked, sorted graph in which every operator has its newest meaning."""
