import torch
from torch.distributions import MultivariateNormal


def build(points=500, states=6, dimensions=8):
    """The likelihood of each point under each state of a hidden Markov model, and its gradient."""
    torch.manual_seed(0)
    observed = torch.randn(states, points, dimensions)
    covariances = torch.eye(dimensions).repeat(states, 1, 1, 1).requires_grad_()
    totals = []

    def forward():
        totals.append(MultivariateNormal(torch.zeros(dimensions), covariances).log_prob(observed).sum())
        return totals[0].item()

    return {"forward": forward, "backward": lambda: totals.pop().backward()}
