"""A data set's inputs: images, text, numbers, or a torch `Dataset`."""
