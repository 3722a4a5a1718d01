"""A comparison of focal loss with the older cures for class imbalance."""
