"""The `aiem` command. Each module parses, calls and prints."""
