"""Walking Matterport3D's viewpoint graphs."""
