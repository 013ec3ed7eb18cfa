"""Takes a program through export, compile, run and check."""
