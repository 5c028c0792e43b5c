"""The ``sb3-silfd`` command: launchers of RL Baselines3 Zoo, Optuna search spaces, sweeps and plots."""
