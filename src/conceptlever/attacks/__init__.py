"""Attacks on a model's concepts and on its inputs."""
