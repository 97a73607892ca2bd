"""The cases on the page: their list, uploads and pictures."""
