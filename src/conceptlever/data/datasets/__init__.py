"""A reader for each published data set. `data.sources` lists them."""
