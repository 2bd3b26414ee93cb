"""Language models as agents, through OpenAI's chat protocol. None of it needs PyTorch."""
