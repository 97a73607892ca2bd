"""The experiments of the SPECTRA paper."""
