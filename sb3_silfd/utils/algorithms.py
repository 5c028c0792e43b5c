"""Where each algorithm lives, by the name that users import and that its saved models hold."""

ALGORITHM_MODULES = {
    "BC": "sb3_silfd.bc",
    "BCSIL": "sb3_silfd.sil",
    "DDPGfD": "sb3_silfd.ddpgfd",
    "DQfD": "sb3_silfd.dqfd",
    "DecisionTransformer": "sb3_silfd.dt",
    "POfD": "sb3_silfd.pofd",
    "RLPD": "sb3_silfd.rlpd",
    "SIL": "sb3_silfd.sil",
    "SILfD": "sb3_silfd.sil",
    "SILfIL": "sb3_silfd.sil",
}
