"""Turns columns whose roles are settled into classes, inputs and concepts.

class_labels     one column, or one-hot columns, give the classes
image_columns    paths and ids lead to image files
input_values     one numeric or categorical input column is read
input_columns    all such columns become one tensor
concept_values   one concept column becomes probabilities
concept_columns  all concept columns become one tensor
"""
