"""The experiments of Laguna et al. (2024)."""
