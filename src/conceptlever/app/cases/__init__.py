"""The cases on the page: the data's rows and the uploads, their list, and their pictures."""
