"""The code generator: graph to loop nests, loop nests to register tiles, tiles to source."""
