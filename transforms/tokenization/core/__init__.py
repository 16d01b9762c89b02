"""The compiled tokenizer kernels. See docs/internals.md for how they work."""
