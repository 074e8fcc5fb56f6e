"""Fast, exact, differentiable grammar learning on PyTorch."""
