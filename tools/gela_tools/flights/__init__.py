"""What people do in the air: AerialVLN's human baseline, and its way from a pilot's flight to a dataset."""
