# SILfD's differences from on_policy.yml

SILfD/Chain-v0:
  n_timesteps: !!float 1e4
