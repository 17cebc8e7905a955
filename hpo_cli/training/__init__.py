"""The training loop and evaluation, independent of any algorithm and of any file format."""
