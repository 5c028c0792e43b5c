# The differences of BC followed by PPO from on_policy.yml and ppo_updates.yml

SILfD/Pommerman-v0: &pommerman
  bc_steps: 5000
  bc_kwargs: {l2_coef: !!float 1e-4}

SILfD/PommermanSmall-v0: *pommerman
