"""Data sets with concept labels. `load.load_data` is the entry point, and gives a `ConceptData`.

`sources` picks the reader: `tables` for CSV, Excel and the like, `class_folders` for a folder of
images for each class, or one of `datasets` for a published data set such as CUB.
"""
