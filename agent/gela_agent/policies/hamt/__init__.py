"""GELA indoors, whose network is HAMT's (Chen et al., NeurIPS 2021; Cui et al., ICCV 2023)."""
