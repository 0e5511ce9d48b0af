"""A fight as a language model plays it: in steps, each told in words and checked by the game."""
