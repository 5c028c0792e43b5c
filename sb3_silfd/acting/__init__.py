"""Playing policies in envs: driving, collecting, recording and evaluating."""
