"""The stages of a monster's run: generate, curate, the language model, and distil."""
