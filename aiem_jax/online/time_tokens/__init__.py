"""The paper's composition, whose decoder writes the times together with the words."""
