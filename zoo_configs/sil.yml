# SIL's differences from on_policy.yml and ppo_updates.yml

SILfD/CartpoleSwingupSparse-v0: &control
  normalize: true  # it has no demonstrations to standardise its inputs by

SILfD/CheetahRunSparse-v0: *control
SILfD/WalkerRunSparse-v0: *control
SILfD/HopperHopSparse-v0: *control

SILfD/Pommerman-v0: &pommerman
  ent_coef: 0.01  # to explore with. A clone gets none: it would learn to rely on its noise, and stall without it.

SILfD/PommermanSmall-v0: *pommerman
