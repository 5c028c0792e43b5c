"""Run as a script: plays recorded inputs to exported files, in a process that has neither this package nor torch."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(["sb3_silfd", "stable_baselines3", "torch"]))

    import numpy as np
    import onnxruntime

    path = Path(sys.argv[1])
    session, steps = onnxruntime.InferenceSession(path), pickle.loads(path.with_suffix(".inputs").read_bytes())
    states = [given for given in session.get_inputs() if given.name.startswith("state_")]
    dtypes = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(uint8)": np.uint8, "tensor(int64)": np.int64}
    results = []
    for rows in (slice(None), slice(1)):
        batch_size = len(steps[0][1][rows])
        state, actions = {given.name: np.zeros([batch_size, *given.shape[1:]], dtypes[given.type]) for given in states}, []
        for inputs, starts in steps:
            for values in state.values():
                values[starts[rows]] = 0
            fed = {given.name: inputs[given.name][rows] for given in session.get_inputs() if given.name not in state}
            chosen, *next_state = session.run(None, {**fed, **state})
            state = dict(zip(state, next_state, strict=True))
            actions.append(chosen)
        results.append(np.array(actions))
    path.with_suffix(".outputs").write_bytes(pickle.dumps(results))
