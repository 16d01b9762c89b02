"""Data sets on the Hugging Face Hub. Its client is loaded only when a path starts with hf://."""
