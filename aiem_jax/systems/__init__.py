"""What all trained systems share: the registry, runs, and reading and scoring videos."""
