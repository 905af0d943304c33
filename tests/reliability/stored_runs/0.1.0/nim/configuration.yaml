default_settings: null
behaviors:
  Nim:
    trainer_type: sac
    hyperparameters:
      batch_size: 16
      buffer_size: 64
      learning_rate: 0.0003
      learning_rate_schedule: constant
      buffer_init_steps: 0
      tau: 0.005
      steps_per_update: 16.0
      save_replay_buffer: true
      init_entcoef: 1.0
      reward_signal_steps_per_update: 16.0
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 1
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    max_steps: 1000000
    time_horizon: 8
    summary_freq: 256
    keep_checkpoints: 1
    even_checkpoints: false
    checkpoint_interval: 500000
    threaded: false
    self_play:
      save_steps: 100
      team_change: 200
      swap_steps: 50
      window: 2
      play_against_latest_model_ratio: 0.5
      initial_elo: 1200.0
    behavioral_cloning: null
env_settings:
  env_path: null
  env_args: null
  base_port: 5005
  num_envs: 1
  num_areas: 1
  timeout_wait: 60
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
environment_parameters: null
checkpoint_settings:
  run_id: nim
  initialize_from: null
  load_model: false
  resume: false
  force: false
  train_model: false
  inference: false
  results_dir: .
torch_settings:
  device: null
debug: false
