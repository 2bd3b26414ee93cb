"""R2R and CVDN: walking Matterport3D's viewpoint graphs."""
