"""Workers on another machine, or under an emulator, reached through the standard input and output of a command."""
