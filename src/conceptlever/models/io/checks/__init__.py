"""What is checked before a saved model is trusted."""
