"""The figures that the BPPVFL paper gives in its text (sections 7.2 and 7.3)."""

ByMethod = dict[str, dict[float, float]]

ACCURACY_BY_ROUND: dict[str, ByMethod] = {
    "sigd": {
        "fedavg": {20: 0.9203},
        "nbafl": {1: 0.3929, 20: 0.4762},
        "bppvfl": {1: 0.8029, 20: 0.8572},
    },
    "bidmc": {
        "fedavg": {20: 0.9119},
        "nbafl": {1: 0.3334, 20: 0.4708},
        "bppvfl": {1: 0.7464, 20: 0.8569},
    },
    "tbme": {"fedavg": {20: 0.9061}, "nbafl": {20: 0.4633}, "bppvfl": {1: 0.6385, 20: 0.8639}},
}
ACCURACY_BY_EPSILON: dict[str, ByMethod] = {
    "sigd": {
        "fedavg": {0.2: 0.9718, 1: 0.9718},
        "nbafl": {0.2: 0.6219, 1: 0.9089},
        "bppvfl": {0.2: 0.9241, 1: 0.9672},
    },
    "bidmc": {
        "fedavg": {0.2: 0.9776, 1: 0.9776},
        "nbafl": {0.2: 0.8442, 1: 0.9321},
        "bppvfl": {0.2: 0.9281, 1: 0.9699},
    },
    "tbme": {
        "fedavg": {0.2: 0.9715, 1: 0.9715},
        "nbafl": {0.2: 0.2716},
        "bppvfl": {0.2: 0.9225, 1: 0.9684},
    },
}
VERIFICATION_KILOBYTES = {
    "VerifyNet": (488.0, 588.0),
    "VeriFL": (35.1, 45.7),
    "BPPVFL": (0.095, 0.095),
}
"""At the least and the greatest dimension, neither of which the text states."""
