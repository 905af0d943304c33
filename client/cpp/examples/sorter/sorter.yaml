behaviors:
  Sorter:
    trainer_type: ppo
    max_steps: 60000
    time_horizon: 64
    summary_freq: 5000
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      num_epoch: 4
      learning_rate: 3.0e-3
      beta: 0.001
    network_settings:
      hidden_units: 64
environment_parameters:
  gravity: 10.0
