"""Optimisation problems on tensors. Nothing here knows a model.

`edit` intervenes on a black box's activation. `flip` finds the smallest change of concepts that
changes the predicted class.
"""
