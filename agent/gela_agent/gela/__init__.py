"""GELA's navigation network, which is HAMT's (Chen et al., NeurIPS 2021; Cui et al., ICCV 2023)."""
