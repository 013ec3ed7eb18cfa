"""Writes the binaries that passed into a folder, with their weights and all that it takes to check and call them."""
