"""Zero-shot concept labels from a vision-language model."""
