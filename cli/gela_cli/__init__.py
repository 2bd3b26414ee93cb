"""The `gela` command. Each verb is a module, imported only when it is run."""
