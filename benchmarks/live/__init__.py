"""Live flights of a multirotor in a running simulator, measured from outside `gela fly`."""
