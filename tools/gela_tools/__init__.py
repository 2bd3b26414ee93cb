"""What people look at, or make data with. Only the report needs PyTorch."""
