"""The store, which keeps what is made of each video once."""
