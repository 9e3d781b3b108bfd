"""A pipeline's stages and workers."""
