"""The online captioner: streams, a reducer, a trunk, a head, retrieval and a decoder."""
