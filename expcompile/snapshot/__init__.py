"""The copy of the code that a run keeps."""
