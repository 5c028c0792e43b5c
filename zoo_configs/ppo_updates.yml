# PPO's updates, for the baselines. SILfD and SILfIL fit theirs to the task, and any setting here would overrule them.

SILfD/CartpoleSwingupSparse-v0: &control
  batch_size: 256
  normalize: {norm_obs: false, norm_reward: true}  # the demonstrations standardise the inputs, and those statistics stay put

SILfD/CheetahRunSparse-v0: *control
SILfD/WalkerRunSparse-v0: *control
SILfD/HopperHopSparse-v0: *control

SILfD/Pommerman-v0: &pommerman
  batch_size: 512
  n_epochs: 4
  learning_rate: lin_5e-4

SILfD/PommermanSmall-v0: *pommerman
