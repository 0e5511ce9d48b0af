"""What the language-model policies share: loading, LoRA, chat templates, sampling and sizing."""
