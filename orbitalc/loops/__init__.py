"""Loop nests with affine addresses: what operators lower to, and what renderers read."""
