# envbridge train examples/gym/lunar_lander.yaml --gym LunarLander-v3 --gym-envs 16
behaviors:
  LunarLander-v3:
    trainer_type: ppo
    max_steps: 500000
    time_horizon: 128
    summary_freq: 10000
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      num_epoch: 6
      learning_rate: 1.0e-3
      beta: 0.0  # a landing counts only once all engines have been off for a while
      lambd: 0.95
      max_grad_norm: 0.5
      scale_rewards: true
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.995
