"""The mesh, the train step, the loop and checkpoints."""
