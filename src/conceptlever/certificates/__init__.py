"""Lower bounds on the input distance: randomised smoothing, and Lipschitz bounds."""
