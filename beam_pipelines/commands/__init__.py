"""The work of each command, in the module of its name. The flags are in `cli`."""
