"""Triage: which cases go to the expert, what to ask next, and when to stop.

calibration   makes the model's class and concept probabilities fit the validation rows
rule          asks while the likeliest class is under a threshold, and picks the question
preparation   fits the calibration, and makes a rule with it
sweep         runs the rule with an expert, and gives its outcome at every threshold
threshold     chooses the threshold for a target accuracy, or for a budget
fitting       `triage`, which does all of that on validation rows
plan          what the user gets; with its `summary`, and its stored format in `plan_file`
"""
