# envbridge train examples/gym/cartpole.yaml --gym CartPole-v1 --gym-envs 16
behaviors:
  CartPole-v1:
    trainer_type: ppo
    max_steps: 150000
    time_horizon: 64
    summary_freq: 3000
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      num_epoch: 6
      learning_rate: 1.0e-3
      beta: 0.005
      lambd: 0.95
      max_grad_norm: 0.5
      scale_rewards: true
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.99
