"""The smallest change of concepts that flips a head's class. Start at `smallest_flip`.

For a linear head with the logits W c + b, and a target class t, each row solves

    minimise |δ|  such that  (w_t − w_j)·(c + δ) + b_t − b_j ≥ margin  for every other class j,

where c + δ stays within its bounds and each group keeps its sum. The solvers write these
constraints as A δ ≥ r. Without a target, any one class must overtake the predicted one.

Terms:
    anchor: the target class; without a target, the predicted class, which is to be left.
    rival: any other class.
    lead: the difference of two classes' logits.
    cushion: a small extra lead, so that the flip survives rounding in the caller's dtype.
"""
