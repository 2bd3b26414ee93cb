"""The map policy: DUET (Chen et al., CVPR 2022), whose network ScaleVLN and SRDF share."""
