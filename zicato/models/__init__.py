"""Model providers, and the one gateway through which they are called."""
