"""Makes full garbage collections rare in pytest and in every Python that a test starts, Ray's included.

Importing PyTorch makes a million objects that never die. Searching them for cycles, while they are made and again at
the exit, takes a third of a short process's time. Young objects are collected as often as ever.
"""

import atexit
import gc

gc.set_threshold(*gc.get_threshold()[:2], 1000)
atexit.register(gc.freeze)
