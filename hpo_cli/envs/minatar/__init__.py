"""The five MinAtar games, compiled from the rules in docs/reference/minatar.md."""
