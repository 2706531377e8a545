"""Settings: one definition gives the flags, the keywords, the help and the TOML file."""
