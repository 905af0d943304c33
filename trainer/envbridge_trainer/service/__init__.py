"""Many runs under one roof, with their control API and page. Only the runs import torch."""
