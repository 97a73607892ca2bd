"""What concept readings tell about the class beyond the true concepts."""
