"""A third party's trainer type: REINFORCE on the immediate reward."""

import torch

from envbridge_trainer.plugins import Actions, Adam, Hyperparameters, Policy, Report, Segments


class ReinforceSettings(Hyperparameters):
    baseline: float = 0.0


class Reinforce:
    hyperparameters = ReinforceSettings

    def __init__(self, spec, settings, device):
        self.settings, self.device = settings.hyperparameters, device
        self.policy = Policy(spec, settings.network_settings).to(device)
        self.optimizer = Adam(self.policy.parameters())
        self.networks = {"policy": self.policy}
        self.progress = {"optimizer": self.optimizer}
        self.buffer, self.room, self.grain = [], self.settings.buffer_size, 32

    def add(self, segments):
        self.buffer.append(segments)
        self.room -= len(segments)

    def update(self, step):
        batch = Segments.join(self.buffer)
        self.buffer, self.room = [], self.settings.buffer_size
        columns = batch.reward, batch.forbidden, batch.continuous, batch.discrete, *batch.obs
        reward, forbidden, continuous, discrete, *obs = (
            torch.from_numpy(column).to(self.device) for column in columns
        )
        encoding, _ = self.policy.body(self.policy.normalizer(obs))
        distribution = self.policy.action_model(encoding, forbidden)
        log_prob = torch.cat(distribution.log_prob(Actions(continuous, discrete.long())), 1).sum(1)
        loss = -(log_prob * (reward - self.settings.baseline)).mean()
        self.optimizer.minimize(loss, self.settings.learning_rate)
        yield len(batch)
        return Report({"Losses/Policy Loss": loss.item()}, gradient_steps=1, samples=len(batch))
