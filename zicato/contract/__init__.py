"""The files that users write, and the hashes that tell when they have changed."""
