"""The kinds of run in a game: a control policy, a language model, and its student."""
