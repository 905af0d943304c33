# envbridge train examples/gym/half_cheetah.yaml --gym HalfCheetah-v4 --gym-envs 32
behaviors:
  HalfCheetah-v4:
    trainer_type: ppo
    max_steps: 1000000
    time_horizon: 64
    summary_freq: 20000
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      num_epoch: 8
      learning_rate: 6.0e-4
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
