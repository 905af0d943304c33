behaviors:
  Runner:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 0.003
    network_settings:
      hidden_units: 32
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 20000
    summary_freq: 2000
