"""Reads users' tables.

There are five kinds: `data_table` (a row for each sample), `edit_table` (corrections),
`reviewed_table` (corrected cases to learn from), `expert_table` (a second annotator's answers) and
`activations` (another model's concept outputs).
A data table goes through these steps:

    files            a file or a DataFrame becomes columns of strings
    table_set        the files of the splits are stacked
    columns          a column's strings are parsed as numbers or categories
    recoding         words for unknown are blanked, measurements binned, and lists split
    column_roles     each column is taken as input, class, concept or split
    coding           the columns become classes, inputs and concepts
    table_splits     each row gets its split
"""
