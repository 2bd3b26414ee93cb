"""What earlier releases stored, in today's form. It imports nothing, since `answers` must not need PyTorch."""
