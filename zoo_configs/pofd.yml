# POfD's differences from on_policy.yml and ppo_updates.yml

SILfD/Chain-v0:
  imitation_coef: 1.0  # it has to outweigh the penalty for a step right

SILfD/Pommerman-v0: &pommerman
  ent_coef: 0.01  # to explore with. A clone gets none: it would learn to rely on its noise, and stall without it.

SILfD/PommermanSmall-v0: *pommerman
