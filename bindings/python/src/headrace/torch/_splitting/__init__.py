"""Runs a model's own forward across stages. docs/hugging-face.md has the mechanism."""
