"""The numbers published in the SPECTRA paper, for comparison with ours."""

# Table 1. λ_s: accuracy, attackability, "relative perturbation norm".
TABLE_1 = {
    0.0: (0.722, 2.196, 0.46),
    0.004: (0.773, 1.736, 0.58),
    0.075: (0.733, 1.189, 0.84),
    0.079: (0.707, 0.507, 1.97),
    0.083: (0.702, 0.070, 14.30),
    0.092: (0.602, 0.004, 236.07),
    0.1: (0.616, 0.0, 4249.58),
    0.3: (0.549, 0.0, 49129937.0),
    1.0: (0.460, 0.0, 36764692.0),
}
# Table 2. λ_s: "sparsity loss".
TABLE_2 = {0.0: 0.9457, 0.01: 0.8861, 0.1: 0.3946, 0.4: 0.0576, 1.0: 0.0084}
# The accuracy that the paper says its defence costs.
ACCURACY_BUDGET = 0.022
